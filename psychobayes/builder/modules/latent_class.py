"""`LatentClass`: classes that explain why indicators go together."""

from collections.abc import Hashable, Iterable, Mapping

from psychobayes.builder.base import Draft, as_names
from psychobayes.builder.modules.codings import item_codings
from psychobayes.builder.modules.mixture import Mixture
from psychobayes.builder.modules.probability_tables import (
    add_item,
    add_order,
    add_probability,
    add_simplex,
    add_sum,
)
from psychobayes.data import Coding
from psychobayes.errors import ModelError
from psychobayes.spec import Item, Prior, Table, Term, name_of


class LatentClass(Mixture):
    """P(y) = sum over classes of share[k] * product over items of probability[item, y | k].

    The model of Lazarsfeld & Henry (1968) and Goodman (1974). A continuous indicator is normal
    within each class, which gives latent profiles (Gibson 1959).

    Parameters
    ----------
    latent
        The class variable's name.
    items
        Columns of categorical answers, numbers or text.
    classes
        How many there are.
    continuous
        Columns of continuous indicators. They need not be among the items.
    ordered
        Each class answers every indicator higher than the one before (Croon 1990).
    equal_variances
        Whether a continuous indicator has one variance in all classes.
    categories
        How many categories the items have, in a model without data; a number, or one by item.

    Examples
    --------
    >>> import psychobayes as pb
    >>> data = pb.datasets.load("carcinoma")
    >>> model = pb.Model(data, pb.LatentClass("type", data.columns, classes=3))
    """

    def __init__(
        self,
        latent: str,
        items: Iterable[Hashable] = (),
        classes: int | None = None,
        continuous: Iterable[Hashable] = (),
        ordered: bool = False,
        equal_variances: bool = True,
        categories: int | Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(latent, classes, ())
        self.continuous = as_names(continuous, "continuous=", empty=True)
        listed = as_names(items, f"The list of items of {latent!r}", empty=bool(self.continuous))
        self.items = [name for name in listed if name not in self.continuous]
        self.ordered, self.equal_variances = bool(ordered), bool(equal_variances)
        self.categories = categories

    def declare(self, draft: Draft) -> None:
        codings = item_codings(draft, self.items, self.categories, self.ordered or None)
        for name, coding in codings.items():
            add_class_item(draft, name, coding, self.ordered)
        for name in self.continuous:
            add_class_measure(draft, name, self.equal_variances)
            draft.structure.profiled.add(name)
            draft.increasing += [name_of("intercept", [name])] * self.ordered


def add_class_item(draft: Draft, name: str, coding: Coding, ordered: bool = False) -> None:
    description, before = draft.description, set(draft.description.parameters)
    item = add_item(
        draft, name, coding, "latent class", "P(y = c | class) = probability[c | class]"
    )
    if ordered:
        item.table = _cumulative(draft, item)
    else:
        item.table = add_simplex(description, "probability", name, coding.labels)
    draft.by_class |= description.parameters.keys() - before


def add_class_measure(draft: Draft, name: str, equal_variances: bool) -> None:
    if name in draft.structure.latents:
        raise ModelError(
            f"{name!r} is a latent variable. To let it differ by class, use "
            f"pb.Mixture(..., varying=['mean[{name}]'])."
        )
    draft.structure.modelled.add(draft.structure.node(name))
    kinds = ["intercept"] + ["residual_variance"] * (not equal_variances)
    draft.by_class |= {name_of(kind, [name]) for kind in kinds}


def _cumulative(draft: Draft, item: Item) -> Table:
    """Probabilities as differences of those of lying above each boundary, which are ordered."""
    description, count = draft.description, len(item.coding.labels)
    prior = Prior("Beta", alpha=1, beta=1)
    above = [
        add_probability(description, "above", (item.name, boundary), prior, 1 - (n + 1) / count)
        for n, boundary in enumerate(item.boundaries)
    ]
    add_order(description, above[::-1])
    draft.increasing += above
    uppers = [Term(1), *(Term(1, {name: 1}) for name in above)]
    lowers = [*(Term(-1, {name: 1}) for name in above), Term(0)]
    names = [
        add_sum(description, "probability", (item.name, label), terms)
        for label, *terms in zip(item.coding.labels, uppers, lowers)
    ]
    return Table([], {"": names})
