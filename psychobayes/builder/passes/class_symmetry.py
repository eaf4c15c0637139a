"""Keeps a mixture's classes alike until the data tell them apart, so that draws can be relabelled.

A reference class would be special: relabelling would have to move the scale, and would change the
prior. So class means sum to 0, and variances multiply to 1, where a convention sets them.
"""

import math
from itertools import pairwise

from psychobayes.builder.base import Draft
from psychobayes.spec import Closure, Description, Formula, Parameter, Prior, Term

_BALANCES = {"mean": ("sum", "sum to 0"), "variance": ("product", "multiply to 1")}


def balance_scales(draft: Draft) -> None:
    description = draft.description
    for name in list(draft.applied) if description.class_labels[1:] else ():
        first, *rest = rows = description.across_classes(description[name])
        if first.name != name or first.kind not in _BALANCES or not _alike(rest, first.kind):
            continue
        kind, words = _BALANCES[first.kind]
        draft.applied.remove(name)
        before, after = f"{name} = {first.value:g}", f"the classes' {first.kind}s {words}"
        description.scales = [line.replace(before, after) for line in description.scales]
        if kind == "product" and not rest[0].own_prior:
            rest[0].prior, rest[0].own_prior = Prior("LogNormal", mu=0, sigma=1), True
        for row in rows:
            row.value, row.prior, row.own_prior = None, rest[0].prior, rest[0].own_prior
        description.closures.append(Closure([row.name for row in rows], kind))


def balance_coefficients(description: Description) -> None:
    """Sample log odds that sum to 0, and report their differences from the first class."""
    for row in list(description):
        ours = (
            description.classes
            and description.class_labels
            and row.labels[:1] == (description.classes.name,)
        )
        if not ours or row.kind != "coefficient" or row.value != 0 or row.constrained:
            continue
        first, *rest = rows = description.across_classes(row)
        if first is not row or not _alike(rest, "coefficient") or rest[0].prior is None:
            continue
        sigma = float(rest[0].prior.terms["sigma"]) / math.sqrt(2)
        hidden = [Parameter("_coefficient", row.labels, other.group) for other in rows]
        for working in hidden:
            working.prior, working.start = Prior("Normal", mu=0, sigma=sigma), 0.0
            working.typical, working.own_prior = row.typical, rest[0].own_prior
        base, *names = map(description.add, hidden)
        for other, name in zip(rest, names):
            other.derived, other.formula = True, Formula((Term(1, {name: 1}), Term(-1, {base: 1})))
        description.closures.append(Closure([base, *names], "sum"))


def _alike(rows: list[Parameter], kind: str) -> bool:
    """Whether rows are plainly free, with one prior that a closure can share out."""
    if not rows or not all(r.free and not r.constrained and r.prior == rows[0].prior for r in rows):
        return False
    prior, name = rows[0].prior, "LogNormal" if kind == "variance" else "Normal"
    if prior is None or not rows[0].own_prior:
        return True
    centred = prior.distribution == name and prior.arguments.get("mu") == 0
    return centred and "sigma" in prior.arguments and not prior.parents


def find_exchangeable(description: Description) -> None:
    """Record the sets of classes among which no value, prior, equality or order makes a choice."""
    if description.classes is None or not description.classes.mixture:
        return
    copies = {row.name: [r.name for r in description.across_classes(row)] for row in description}
    sets: list[list[int]] = []
    plain = _statements(description, {})
    for k in range(len(description.class_labels)):
        for members in sets:
            pairs = ((own[members[0]], own[k]) for own in copies.values() if len(own) > 1)
            swap = {a: b for pair in pairs for a, b in (pair, pair[::-1])}
            if _statements(description, swap) == plain:
                members.append(k)
                break
        else:
            sets.append([k])
    description.classes.exchangeable = [members for members in sets if len(members) > 1]


def _statements(description: Description, swap: dict[str, str]) -> set[object]:
    """All that the model says of its parameters, with some of their names swapped."""
    tied: dict[str, set[str]] = {}
    for row in description:
        # The hidden form speaks for a row that has one.
        if not row.derived and f"_{row.name}" not in description.parameters:
            tied.setdefault(description.source(row.name).name, set()).add(
                swap.get(row.name, row.name)
            )
    found: set[object] = set()
    for name, names in tied.items():
        row = description[name]
        terms = row.prior.terms.items() if row.prior and row.free else ()
        prior = tuple((key, swap.get(x, x) if isinstance(x, str) else x) for key, x in terms)
        kind = row.prior.distribution if row.prior and row.free else None
        found.add((frozenset(names), row.value, row.lower, row.upper, kind, prior))
    for ordering in description.orderings:
        sources = (tied.get(description.source(name).name, ()) for name in ordering.names)
        found |= set(pairwise(map(frozenset, sources)))
    return found
