"""`Diagnostic`: which attributes each person has mastered."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Draft, Module, as_name
from psychobayes.builder.modules import probability_tables
from psychobayes.builder.modules.codings import check_binary, item_codings
from psychobayes.builder.modules.q_matrix import possible_profiles, read_q_matrix
from psychobayes.errors import ModelError, listing, suggestion
from psychobayes.spec import Classes, Closure, Description, Parameter, Prior, Table, Term
from psychobayes.spec.discrete_latents import profile_label

STRUCTURES = ("saturated", "independent", "higher-order")
MAX_SHARES = 1024
PRIOR_PERSONS = 16  # what the prior on a saturated structure is worth, at most
_POINTS = np.linspace(-5.4, 5.4, 61)  # of a higher-order trait
_UNIFORM = Prior("Beta", alpha=1, beta=1)


class Diagnostic(Module):
    """Binary items that need some of several binary attributes (Rupp, Templin & Henson 2010).

    In every draw, mastering an attribute never lowers the chance of success.

    Parameters
    ----------
    latent
        A name for the profile of attributes.
    q_matrix
        Indexed by item, one column an attribute, with 1 where the item needs it.
    family
        ``"dina"``: P = 1 - slip with all the attributes needed, and guessing otherwise (Junker &
        Sijtsma 2001). ``"dino"``: the same with any of them (Templin & Henson 2006). ``"rrum"``:
        P = baseline times a penalty for each one lacking (Hartz 2002). ``"lcdm"``: logit P =
        intercept + all effects of those mastered (Henson, Templin & Willse 2009).
    structure
        ``"saturated"``: a share for each profile. ``"independent"``. ``"higher-order"``: the
        attributes are 2PL items of a normal trait (de la Torre & Douglas 2004). Or a hierarchy,
        as a dict from each attribute to its prerequisites (Templin & Bradshaw 2014).

    Examples
    --------
    >>> import psychobayes as pb
    >>> data, q_matrix = pb.datasets.load("fraction"), pb.datasets.load("fraction_q")
    >>> model = pb.Model(data, pb.Diagnostic("skills", q_matrix, family="dina"))
    """

    def __init__(
        self,
        latent: str,
        q_matrix: pd.DataFrame,
        family: str = "dina",
        structure: str | Mapping[str, Any] = "saturated",
    ) -> None:
        self.latent = as_name(latent, "The first argument of Diagnostic")
        self.family, self.structure = str(family).lower(), structure
        if self.family not in FAMILIES:
            raise ModelError(f"There is no family {family!r}. {suggestion(family, FAMILIES)}")
        if not isinstance(structure, Mapping) and structure not in STRUCTURES:
            raise ModelError(
                f"structure= is {', '.join(map(repr, STRUCTURES))}, or a dict from each attribute "
                f"to its prerequisites; not {structure!r}."
            )
        self.q_matrix = read_q_matrix(q_matrix)
        self.attributes = list(self.q_matrix.columns)
        if self.latent in self.attributes:
            raise ModelError(f"{self.latent!r} names both the profile and an attribute.")
        hierarchy = structure if isinstance(structure, Mapping) else {}
        self.profiles = possible_profiles(self.latent, self.attributes, hierarchy)

    def __repr__(self) -> str:
        return f"Diagnostic({self.latent!r}, family={self.family!r}, structure={self.structure!r})"

    def name(self, draft: Draft) -> None:
        levels = {attribute: ["0", "1"] for attribute in self.attributes}
        probability_tables.set_classes(draft, Classes(self.latent, levels))

    def declare(self, draft: Draft) -> None:
        description, classes = draft.description, draft.classes
        assert classes is not None
        equation, declare_item = FAMILIES[self.family]
        alike = [()] * len(self.profiles)  # the parameters through which each profile answers
        for name, coding in item_codings(draft, list(self.q_matrix.index), None, True).items():
            check_binary(name, coding, self.family, "pb.Network")
            needed = self.q_matrix.loc[name].to_numpy()
            own, position = np.unique(self.profiles[:, needed], axis=0, return_inverse=True)
            item = probability_tables.add_item(draft, name, coding, self.family, equation)
            item.table = declare_item(description, name, list(self.q_matrix.columns[needed]), own)
            rows = [entry[-1] for entry in item.table.entries.values()]
            alike = [(*earlier, rows[n]) for earlier, n in zip(alike, position)]
        sets = defaultdict(list)
        for rows_, profile in zip(alike, self.profiles):
            sets[rows_].append(profile)
        ties = [np.array(members) for members in sets.values()]
        saturated = self.structure not in STRUCTURES[1:]
        self._report(classes, ties, saturated)
        if saturated:
            _saturated(description, classes, ties)
        elif self.structure == "independent":
            _independent(description, classes)
        else:
            _higher_order(description, classes)

    def _report(self, classes: Classes, ties: list[Array], saturated: bool) -> None:
        structure = "a hierarchy" if isinstance(self.structure, Mapping) else self.structure
        classes.notes.append(f"{len(self.profiles)} profiles, {structure}")
        vague = np.any([np.ptp(members, axis=0) for members in ties], axis=0)
        if vague.any():
            classes.ties = [list(map(profile_label, own)) for own in ties if len(own) > 1]
            classes.notes += [
                f"the items tell only {len(ties)} sets of profiles apart: see model.ties",
                f"for some persons they cannot decide {listing(self.q_matrix.columns[vague], 16)}",
                "tied profiles count as equally likely" if saturated else "the structure decides",
            ]


def _gate(opens: Callable[..., Any]) -> Callable[..., Table]:
    def declare(description: Description, item: str, parents: list[str], own: Array) -> Table:
        guessing, slip = (
            probability_tables.add_probability(description, kind, [item], _UNIFORM, 0.2)
            for kind in ("guessing", "slip")
        )
        description.closures.append(Closure([guessing, slip], slack=True))
        shut, ajar = (
            probability_tables.right_or_wrong(description, name) for name in (guessing, slip)
        )
        return Table(parents, {Table.key(row): ajar[::-1] if opens(row) else shut for row in own})

    return declare


def _rrum(description: Description, item: str, parents: list[str], own: Array) -> Table:
    baseline = probability_tables.add_probability(description, "baseline", [item], _UNIFORM, 0.85)
    penalties = [
        probability_tables.add_probability(description, "penalty", [item, parent], _UNIFORM, 0.4)
        for parent in parents
    ]
    entries = {}
    for row in own:
        product = {baseline: 1.0} | {name: 1.0 for name, has in zip(penalties, row) if not has}
        labels = [item, profile_label(row)]
        right = probability_tables.add_sum(description, "_probability", labels, [Term(1, product)])
        entries[Table.key(row)] = probability_tables.right_or_wrong(description, right)
    return Table(parents, entries)


def _lcdm(description: Description, item: str, parents: list[str], own: Array) -> Table:
    """The logit of each combination is free, and ordered; the effects are their differences."""
    held = [[parent for parent, has in zip(parents, row) if has] for row in own]
    prior, names = Prior("Normal", mu=0, sigma=2.5), []
    for attributes, row in zip(held, own):
        labels = item, " + ".join(attributes) or "none"
        names.append(
            description.add(Parameter("logit", labels, prior=prior, start=3 * row.mean() - 1.5))
        )
    within = (own[:, None] >= own).all(axis=-1)  # whether the row holds all that the column does
    for high, low in np.argwhere(within & (own.sum(axis=1)[:, None] > own.sum(axis=1))):
        probability_tables.add_order(description, [names[low], names[high]])
    for attributes, weights in zip(held, np.round(np.linalg.inv(within))):
        kind, labels_ = (
            ("effect", [item, ":".join(attributes)]) if attributes else ("intercept", [item])
        )
        terms = (Term(float(weight), {name: 1}) for name, weight in zip(names, weights))
        probability_tables.add_sum(description, kind, labels_, terms)
    return Table(parents, {Table.key(row): [name] for row, name in zip(own, names)}, logits=True)


FAMILIES: dict[str, tuple[str, Callable[..., Table]]] = {
    "dina": ("P(y = 1) = 1 - slip with all its attributes, or else guessing", _gate(np.all)),
    "dino": ("P(y = 1) = 1 - slip with any of its attributes, or else guessing", _gate(np.any)),
    "rrum": ("P(y = 1) = baseline * the penalty of each of its attributes that is lacking", _rrum),
    "lcdm": ("logit P(y = 1) = intercept + the effects of its attributes that are mastered", _lcdm),
}


def _saturated(description: Description, classes: Classes, ties: list[Array]) -> None:
    """One share for each set of tied profiles, which is all that the data can speak of."""
    if len(ties) > MAX_SHARES:
        raise ModelError(
            f"A saturated structure for {classes.name!r} needs {len(ties):,} shares, and the limit "
            f"is {MAX_SHARES:,}. Use structure='higher-order', or give a hierarchy."
        )
    sparse = min(1.0, PRIOR_PERSONS / len(ties))
    names: list[str] = []
    entries: dict[str, list[str]] = {}
    for members in ties:
        # The full profile's share is what the others leave, so it must not vanish in rounding.
        prior = Prior("Dirichlet", a=1 if members.all(axis=1).any() else sparse)
        labels = [classes.name, profile_label(members[0]) + "+" * (len(members) > 1)]
        name = each = probability_tables.add_probability(
            description, "share", labels, prior, 1 / len(ties)
        )
        names.insert(0 if members.all(axis=1).any() else len(names), name)
        if len(members) > 1:
            each = probability_tables.add_sum(
                description, "_each", labels, [Term(1 / len(members), {name: 1})]
            )
        entries |= {Table.key(profile): [each] for profile in members}
    description.closures.append(Closure(names))
    classes.tables[""] = Table(list(classes.variables), entries)


def _independent(description: Description, classes: Classes) -> None:
    for attribute in classes.variables:
        name = probability_tables.add_probability(
            description, "mastery", [attribute], _UNIFORM, 0.5
        )
        classes.tables[attribute] = Table(
            [], {"": probability_tables.right_or_wrong(description, name)}
        )


def _higher_order(description: Description, classes: Classes) -> None:
    trait, density = classes.name, np.exp(-(_POINTS**2) / 2)
    for attribute in classes.variables:
        slope = Parameter("discrimination", (attribute, trait), lower=0.0, start=1.5)
        intercept = Parameter("intercept", (attribute,), start=0.0)
        slope.prior = Prior("LogNormal", mu=0.5, sigma=0.5)
        intercept.prior = Prior("Normal", mu=0, sigma=3)
        a, b, entries = description.add(slope), description.add(intercept), {}
        for n, theta in enumerate(_POINTS.tolist()):
            terms = Term(theta, {a: 1}), Term(1, {b: 1})
            entries[str(n)] = [
                probability_tables.add_sum(description, "_logit", [attribute, str(n)], terms)
            ]
        classes.tables[attribute] = Table([trait], entries, logits=True)
    weights = [
        probability_tables.add_sum(description, "_weight", [trait, str(n)], [Term(weight)])
        for n, weight in enumerate((density / density.sum()).tolist())
    ]
    classes.variables[trait] = [str(n) for n in range(len(_POINTS))]
    classes.points[trait], classes.tables[trait] = _POINTS.tolist(), Table([], {"": weights})
