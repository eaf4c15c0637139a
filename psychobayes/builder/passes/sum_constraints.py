"""Lets one member of each closure follow from the others, once the constraints are known."""

from collections import Counter

from psychobayes.errors import ModelError, listing
from psychobayes.spec import Closure, Description, Formula, Parameter, Prior, Term


def settle_closures(description: Description) -> None:
    """Afterwards a closure names rows that hold their own values, and the derived one is first."""
    closures: dict[tuple[str, ...], Closure] = {}
    for closure in description.closures:
        closure.names = [description.source(name).name for name in closure.names]
        closures.setdefault(tuple(sorted(closure.names)), closure)
    simplexes = [closure for closure in closures.values() if closure.kind == "simplex"]
    members = {name for closure in simplexes if not closure.slack for name in closure.names}
    for row in description:
        if row.free and _dirichlet(row) and (row.name not in members or _nested(row)):
            raise ModelError(
                f"{row.name} cannot have the prior {row.prior}. That is for shares and "
                "probabilities that sum to 1, and its argument a is a number."
            )
    # Fixing the last free member of one may leave only one in another.
    while sum(_fill(description, closure) for closure in simplexes):
        pass
    description.closures = [
        closure for closure in closures.values() if any(description[n].free for n in closure.names)
    ]
    uses = Counter(name for closure in description.closures for name in closure.names)
    ordered = {description.source(n).name for order in description.orderings for n in order.names}
    spoken = ordered | {name for name, count in uses.items() if count > 1}
    for n, closure in enumerate(description.closures):
        if closure.slack:
            closure.names.insert(0, description.add(Parameter("_slack", (str(n),))))
        elif closure.kind == "simplex":
            _choose_remainder(description, closure, spoken, uses)
        last, *rest = (description[name] for name in closure.names)
        last.derived, last.formula, last.dual = True, _formula(closure.kind, rest), None
        if closure.kind == "simplex" and len(rest) == 1:
            _as_beta(rest[0], last)


def _dirichlet(row: Parameter) -> bool:
    return row.prior is not None and row.prior.distribution == "Dirichlet"


def _nested(row: Parameter) -> bool:
    return row.prior is not None and bool(row.prior.parents)


def _fill(description: Description, closure: Closure) -> bool:
    """Fix a member that the others leave no choice. Returns whether there was one."""
    rows = [description[name] for name in closure.names]
    free, left = [row for row in rows if row.free], 1 - sum(row.value or 0 for row in rows)
    if left < -1e-9 or (not free and not closure.slack and left > 1e-9):
        raise ModelError(
            f"{listing(closure.names)} must sum to {'at most ' * closure.slack}1, but their fixed "
            f"values sum to {1 - left:g}."
        )
    forced = free and (left < 1e-9 or (not closure.slack and all(r is free[0] for r in free)))
    for row in free if forced else ():
        row.value = max(left, 0.0) / len(free)
    return bool(forced)


def _choose_remainder(
    description: Description, closure: Closure, spoken: set[str], uses: Counter[str]
) -> None:
    rows = [description[name] for name in closure.names]
    free = [row for row in rows if row.free]
    if len(rows) > 2:
        for row in (row for row in free if not _dirichlet(row)):
            raise ModelError(
                f"{row.name} is one of {len(rows)} that sum to 1, so its prior must be "
                "pb.Prior('Dirichlet', a=...), where a is like a count of prior cases."
            )
        for row in (row for row in free if uses[row.name] > 1):
            raise ModelError(
                f"{row.name} is one of {len(rows)} that sum to 1, and cannot be held equal on its "
                "own. Equate every category with its counterpart."
            )
    plain = [r for r in free if _dirichlet(r) and r.name not in spoken and r.bounds == (0, 1)]
    if not plain:
        raise ModelError(
            f"{listing(closure.names)} sum to 1, so one follows from the rest. Leave one of them "
            "without a constraint or a Beta prior, such as that of the first category."
        )
    closure.names.sort(key=lambda name: name != plain[0].name)


def _formula(kind: str, rest: list[Parameter]) -> Formula:
    if kind == "product":
        return Formula.product(1, {row.name: -1.0 for row in rest})
    total = [Term(1)] * (kind == "simplex")
    return Formula((*total, *(Term(-1, {row.name: 1}) for row in rest)))


def _as_beta(row: Parameter, complement: Parameter) -> None:
    """Two probabilities that sum to 1 are two forms of one parameter."""
    if row.prior and complement.prior and _dirichlet(row):
        alpha, beta = (prior.arguments["a"] for prior in (row.prior, complement.prior))
        row.prior = Prior("Beta", alpha=alpha, beta=beta)
    row.dual, row.formula = complement.name, _formula("simplex", [complement])
    complement.prior = None
