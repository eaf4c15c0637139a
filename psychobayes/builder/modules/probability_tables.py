"""What the modules of discrete latent variables share: items, probabilities and orders."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from psychobayes.builder.base import Draft
from psychobayes.data import Coding
from psychobayes.errors import ModelError
from psychobayes.spec import (
    Classes,
    Closure,
    Description,
    Formula,
    Item,
    Ordering,
    Parameter,
    Prior,
    Table,
    Term,
)

MAX_PROFILES = 4096
FLAT = Prior("Dirichlet", a=1)


def set_classes(draft: Draft, classes: Classes) -> None:
    earlier = draft.description.classes
    if earlier is not None:
        raise ModelError(
            f"A model can have one set of classes, but this has {earlier.name!r} and "
            f"{classes.name!r}. Fit them apart, or put their skills in one pb.Network."
        )
    draft.description.classes = classes


def check_profiles(name: str, count: int) -> None:
    if count > MAX_PROFILES:
        raise ModelError(
            f"{name!r} has {count:,} profiles, and the limit is {MAX_PROFILES:,}. Merge skills or "
            "levels, give a hierarchy that rules profiles out, or fit the skills in smaller sets."
        )


def add_item(draft: Draft, name: str, coding: Coding, family: str, equation: str) -> Item:
    """An item of the model's classes. The caller gives it its table."""
    description = draft.description
    assert description.classes is not None
    if name in description.items:
        raise ModelError(f"Item {name!r} is in two modules. Keep it in one of them.")
    description.items[name] = Item(name, description.classes.name, family, "", coding)
    description.equations[f"{family} "] = equation
    return description.items[name]


def add_probability(
    description: Description, kind: str, labels: Sequence[str], prior: Prior, start: float
) -> str:
    row = Parameter(kind, tuple(labels), prior=prior, lower=0.0, upper=1.0, start=start)
    return description.add(row)


def add_simplex(description: Description, kind: str, owner: str, levels: Sequence[str]) -> Table:
    """Probabilities that sum to 1, with a flat prior."""
    names = [add_probability(description, kind, (owner, x), FLAT, 1 / len(levels)) for x in levels]
    description.closures.append(Closure(list(names)))
    return Table([], {"": names})


def add_sum(
    description: Description, kind: str, labels: Sequence[str], terms: Iterable[Term]
) -> str:
    formula = Formula(tuple(term for term in terms if term.coefficient))
    return description.add(Parameter(kind, tuple(labels), formula=formula, derived=True))


def right_or_wrong(description: Description, name: str) -> list[str]:
    """A probability's complement, and the probability itself."""
    row = description[name]
    terms = Term(1), Term(-1, {name: 1})
    return [add_sum(description, f"_not_{row.role}", row.labels, terms), name]


def add_order(description: Description, names: Sequence[str]) -> None:
    description.orderings += [Ordering(list(pair), intrinsic=True) for pair in pairwise(names)]
