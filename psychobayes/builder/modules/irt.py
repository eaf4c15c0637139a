"""`IRT`: discrete items that measure a latent trait."""

from collections.abc import Hashable, Iterable

from psychobayes.builder.base import Draft, Module, as_name, as_names
from psychobayes.builder.modules.codings import check_binary, item_codings
from psychobayes.builder.modules.slopes import add_trait
from psychobayes.errors import ModelError
from psychobayes.spec import Item, Prior
from psychobayes.spec.families import BUILT_IN, Family, built_in


class IRT(Module):
    """Items that measure a normal latent trait, as in P = F(discrimination * (theta - difficulty)).

    Several modules may measure one trait, to mix families in a test. Different traits correlate.
    An item that several modules name has a slope on each trait (Reckase 2009).

    Parameters
    ----------
    latent
        The trait's name.
    items
        Column names.
    family
        ``"rasch"`` (Rasch 1960), ``"2pl"``, ``"3pl"`` (Birnbaum 1968), ``"4pl"`` (Barton & Lord
        1981), ``"graded"`` (Samejima 1969), ``"gpcm"`` (Muraki 1992), ``"pcm"`` (Masters 1982),
        ``"rsm"`` (Andrich 1978), ``"nominal"`` (Bock 1972), or your own `Family`.
    link
        ``"logit"``, with no constant of 1.7, or ``"probit"`` for the normal ogive.
    categories
        How many categories each item has, in a model without data. They count from 0.

    Examples
    --------
    >>> import psychobayes as pb
    >>> data = pb.datasets.load("science")
    >>> model = pb.Model(data, pb.IRT("attitude", data.columns, family="graded"))
    """

    def __init__(
        self,
        latent: str,
        items: Iterable[Hashable],
        family: str | Family | type[Family] = "2pl",
        link: str = "logit",
        categories: int | None = None,
    ) -> None:
        self.latent = as_name(latent, "The first argument of IRT")
        self.items = as_names(items, f"The list of items of {self.latent!r}")
        self.link, self.categories = link, categories
        if isinstance(family, str):
            self.family = built_in(family.lower(), link)
            if not self.family.compensatory:
                raise ModelError("Conjunctive items have a module of their own: pb.Conjunctive.")
        else:
            self.family = _checked(family() if isinstance(family, type) else family, link)

    def name(self, draft: Draft) -> None:
        draft.structure.add_latent(self.latent)

    def declare(self, draft: Draft) -> None:
        description, family = draft.description, self.family
        if self.categories is None and not (family.binary or draft.responses or draft.earlier):
            raise ModelError(f"Without data, a {family.name} module needs categories=, a number.")
        draft.structure.measured.setdefault(self.latent, []).extend(self.items)
        for name in (name for name in self.items if name in description.items):
            add_trait(description, description.items[name], self.latent, family)
        if not (new := [name for name in self.items if name not in description.items]):
            return
        codings = item_codings(
            draft, new, self.categories, family.ordered, family.shared_categories
        )
        items = [Item(name, self.latent, family.name, self.link, c) for name, c in codings.items()]
        for item in items:
            if family.binary:
                others = "a family such as 'graded', 'gpcm' or 'nominal'"
                check_binary(item.name, item.coding, family.name, others)
            description.items[item.name] = item
        if family.name not in BUILT_IN:
            known = draft.families.setdefault(family.name, family)
            if type(known) is not type(family) or vars(known) != vars(family):
                raise ModelError(
                    f"Two families are named {family.name!r}. Set one's name attribute."
                )
        description.equations[f"{family.name} {self.link}"] = family.equation
        family.declare(description, items)


def _checked(family: Family, link: str) -> Family:
    if not isinstance(family, Family):
        raise ModelError(f"family= takes a name such as '2pl', or a pb.Family, not {family!r}.")
    if link != "logit":
        raise ModelError(f"Family {family.name} has its own formula, so link= does not apply.")
    if family.name in BUILT_IN:
        raise ModelError(f"{family.name!r} is a built-in family. Give yours another name.")
    if not family.priors or not all(isinstance(p, Prior) for p in family.priors.values()):
        raise ModelError(f"Family {family.name} needs priors, a dict from parameter to pb.Prior.")
    return family
