"""`Factor` and `Covariance`."""

import numbers
from collections.abc import Hashable, Iterable
from itertools import product
from typing import Any

from psychobayes.builder.base import Draft, Module, as_name, as_names
from psychobayes.builder.modules.irt import IRT
from psychobayes.builder.modules.ordinal import is_declared_ordinal
from psychobayes.builder.modules.residuals import resolve_zero_variances
from psychobayes.builder.modules.slopes import add_slope
from psychobayes.errors import ModelError, listing
from psychobayes.spec.families import Ordinal


def check_identify(identify: str) -> str:
    if identify not in ("marker", "variance"):
        raise ModelError(f"identify= is 'marker' or 'variance', not {identify!r}.")
    return identify


def check_sd(sd: Any, what: str) -> Any:
    if sd is not None and (
        not isinstance(sd, numbers.Real) or isinstance(sd, bool) or not float(sd) > 0
    ):
        raise ModelError(f"{what} is a prior SD in standardized units, such as 0.1, not {sd!r}.")
    return sd


class Factor(Module):
    """A common factor: x = intercept + loading * factor + residual (Joreskog 1969).

    Parameters
    ----------
    latent
        The factor's name.
    items
        Columns, or other factors. An item named by two modules loads on both factors.
    ordered
        Treat the items, or those of a list, as ordinal: P(x > k) = Phi(loading * factor -
        threshold[k]) (Muthen 1984). Factors among the items stay continuous. An ordered
        Categorical is ordinal too, unless ``ordered=False``.
    identify
        ``"marker"`` fixes the first loading at 1; ``"variance"`` fixes the variance.
    cross_loadings
        Lets the other factors' items load on this one, with a normal prior around 0 of this
        standardized SD (Muthen & Asparouhov 2012).

    Examples
    --------
    >>> import psychobayes as pb
    >>> data = pb.datasets.load("holzinger_swineford")
    >>> visual, verbal = Factor("visual", ["x1", "x2", "x3"]), Factor("verbal", ["x4", "x5", "x6"])
    >>> model = pb.Model(data, visual, verbal)
    """

    def __init__(
        self,
        latent: str,
        items: Iterable[Hashable],
        ordered: bool | Iterable[Hashable] | None = None,
        identify: str = "marker",
        cross_loadings: float | None = None,
    ) -> None:
        self.latent = as_name(latent, "The first argument of Factor")
        self.items = as_names(items, f"The list of items of {self.latent!r}")
        self.identify = check_identify(identify)
        self.cross_loadings = check_sd(cross_loadings, "cross_loadings=")
        self.reads_dtypes = ordered is not False
        if ordered is None or isinstance(ordered, bool):
            ordered = self.items if ordered else ()
        self.ordered = as_names(ordered, "ordered=", empty=True)
        if others := set(self.ordered) - set(self.items):
            raise ModelError(f"ordered= names {listing(sorted(others))}, which the items lack.")

    def name(self, draft: Draft) -> None:
        draft.structure.add_latent(self.latent, self.identify)

    def declare(self, draft: Draft) -> None:
        structure = draft.structure
        columns = draft.responses.columns if draft.responses else ()
        if both := [item for item in self.items if item in structure.latents and item in columns]:
            raise ModelError(
                f"{both[0]!r}, an indicator of {self.latent!r}, is both a column and a latent "
                "variable. Rename one of them."
            )
        ordinal = [item for item in self.items if self._is_ordinal(draft, item)]
        if ordinal:
            IRT(self.latent, ordinal, Ordinal.name, "probit").declare(draft)
        for item in (item for item in self.items if item not in ordinal):
            structure.add_path("loading", structure.node(item), self.latent)
        own = structure.measured[self.latent]  # the marker is the first, of whatever kind
        if ordinal and len(own) == len(self.items):
            own.sort(key=lambda name: self.items[0] != name)

    def _is_ordinal(self, draft: Draft, item: str) -> bool:
        if item in draft.structure.latents:
            return False
        return item in self.ordered or (self.reads_dtypes and is_declared_ordinal(draft, item))

    def relate(self, draft: Draft) -> None:
        structure = draft.structure
        for (item, _), (kind, _) in list(structure.paths.items()) if self.cross_loadings else ():
            level = (item in structure.between) == structure.at_between
            new = item not in structure.latents and (item, self.latent) not in structure.paths
            if kind == "loading" and level and new:
                structure.add_path("loading", item, self.latent)
                structure.small[item, self.latent] = self.cross_loadings
                structure.measured[self.latent].pop()
        for own in draft.description.items.values() if self.cross_loadings else ():
            if own.family == Ordinal.name and self.latent not in own.nodes:
                name = add_slope(draft.description, own, self.latent, "loading")
                draft.small[name] = self.cross_loadings


class Covariance(Module):
    """Frees the covariance of two variables or of their residuals, or holds it at 0.

    ``a`` and ``b`` may be lists, for every pair of one from each. With ``sd``, the correlation
    has a normal prior around 0 with that SD (Muthen & Asparouhov 2012). For two ordinal
    indicators, it is that of their latent responses' residuals.

    >>> same_item_twice = Covariance("y1", "y5")
    >>> nearly_independent = Covariance(["x1", "x2", "x3"], ["x4", "x5", "x6"], sd=0.1)
    """

    def __init__(self, a: Any, b: Any, free: bool = True, sd: float | None = None) -> None:
        self.a, self.b = (as_names(names, "An argument of Covariance") for names in (a, b))
        self.is_free, self.sd = bool(free), check_sd(sd, "sd=")
        if len({*self.a, *self.b}) == 1:
            raise ModelError(f"Covariance needs two variables, but has only {self.a[0]!r}.")

    def relate(self, draft: Draft) -> None:
        structure, items = draft.structure, draft.description.items
        sides = ([n if n in items else structure.node(n) for n in s] for s in (self.a, self.b))
        for a, b in product(*sides):
            if a != b:
                structure.add_covariance(a, b, self.is_free)
                if self.sd is not None:
                    structure.small[frozenset((a, b))] = self.sd

    def order(self, draft: Draft) -> None:
        if not self.is_free or self.sd is not None:
            return
        structure = draft.structure
        components = structure.components if structure.at_between else {}
        for a, b, group in product(self.a, self.b, draft.description.groups):
            first, second = (components.get(name, name) for name in (a, b))
            if covariance := draft.description.covariance(first, second, group):
                resolve_zero_variances(draft, covariance, group)
