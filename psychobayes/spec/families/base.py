"""`Family`: what a response distribution must say, and what it gets for free."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor
from psychobayes.errors import ModelError
from psychobayes.spec import Description, Formula, Item, Ordering, Parameter, Prior

type Pullback = Callable[[Array], dict[str, Array]]

_TINY = 1e-300
IMPOSSIBLE = -1e4  # a log probability


@dataclass(frozen=True)
class ItemSummary:
    """Rough statistics of an item, from which a family guesses its parameters."""

    shares: Array  # of each category
    means: Array  # of a provisional standardized theta, in each category
    correlation: float  # of the item score with that theta


class Family:
    """An item response function. Subclass it to add your own; no derivative is needed.

    Attributes
    ----------
    priors
        Each parameter of an item, with its default prior. A parameter keeps to its prior's
        support. ``discrimination``, ``difficulty`` and ``intercept`` mean what they do in the
        built-in families, so that fixing one sets the latent scale.
    per_boundary
        Parameters with one value between each two categories, passed as lists.
    increasing
        Those of `per_boundary` whose values must increase.
    binary
        Whether items have exactly two categories.

    Examples
    --------
    >>> class LogLog(Family):
    ...     priors = {
    ...         "discrimination": Prior("LogNormal", mu=0, sigma=0.5),
    ...         "difficulty": Prior("Normal", mu=0, sigma=2),
    ...     }
    ...
    ...     def probabilities(self, xp, theta, discrimination, difficulty):
    ...         wrong = xp.exp(-xp.exp(discrimination * (theta - difficulty)))
    ...         return [wrong, 1 - wrong]
    """

    name = ""
    priors: Mapping[str, Prior] = {}
    per_boundary: Sequence[str] = ()
    increasing: Sequence[str] = ()
    ordered = True  # categories run from low to high
    shared_categories = False  # all items of a module have the same ones
    compensatory = True  # if not, theta has one row for each of an item's traits

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    @property
    def binary(self) -> bool:
        return not self.per_boundary

    @property
    def equation(self) -> str:
        return f"P(y) = {self.name}(theta, {', '.join(self.priors)})"

    def probabilities(self, xp: Namespace, theta: Tensor, *args: Any, **kwargs: Any) -> Any:
        """A list with each category's probability, lowest first.

        Use ``xp`` as you would NumPy; it also has ``expit`` and ``ndtr``. Work element by
        element: ``theta`` and the parameters broadcast against each other.
        """
        raise ModelError(f"Family {self.name} needs a method probabilities(self, xp, theta, ...).")

    def log_probabilities(self, xp: Namespace, theta: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        """Log probabilities, with the categories along a new first axis."""
        lists = {name: list(xp.unstack(p[name])) for name in self.per_boundary}
        terms = self.probabilities(xp, theta, **{**p, **lists})
        return xp.log(xp.maximum(xp.stack(xp.broadcast_arrays(*terms, theta)[:-1]), _TINY))

    def chances(self, theta: Array, p: Mapping[str, Array], items: Array) -> Array:
        """P of every category in each cell, to single precision. Parameters run along the items."""
        table = self.log_probabilities(NUMPY, theta, {n: x[..., items] for n, x in p.items()})
        return np.exp(table, dtype=np.float32)

    def log_chosen(self, theta: Array, p: Mapping[str, Array], items: Array, codes: Array) -> Array:
        """log P of one category in each cell. The parameters run along the items."""
        table = self.log_probabilities(NUMPY, theta, {n: x[..., items] for n, x in p.items()})
        return table.ravel()[codes * len(codes) + np.arange(len(codes))]

    def linearize_cells(
        self, theta: Array, p: Mapping[str, Array], items: Array, evidence: Array, weights: Array
    ) -> tuple[Array, Array, dict[str, Array]]:
        """log sum_k P(k) exp(evidence[k]) in each cell, and the categories' posteriors.

        Those and the derivatives, by each cell's theta and each item's parameters, are weighted.
        """
        own = {name: x[..., items, None] for name, x in p.items()}
        table, back = self.linearize(theta[..., None], own)
        joint = table[..., 0] + evidence
        top = joint.max(axis=0)
        posterior = np.exp(joint - top)
        total = posterior.sum(axis=0)
        posterior *= weights / total
        parts = back(posterior[..., None])
        by_theta = parts["theta"].reshape(-1, *theta.shape).sum(axis=0)
        found = {"theta": by_theta}
        for name, x in p.items():
            rows = parts[name].reshape(-1, len(items))
            found[name] = np.reshape(
                [np.bincount(items, row, x.shape[-1]) for row in rows], x.shape
            )
        return top + np.log(total), posterior, found

    def linearize_chosen(
        self,
        theta: Array,
        p: Mapping[str, Array],
        items: Array,
        codes: Array,
        categories: int,
        weights: Array,
    ) -> tuple[Array, dict[str, Array]]:
        """`linearize_cells` where each cell's category is known."""
        evidence = np.where(np.arange(categories)[:, None] == codes, 0.0, IMPOSSIBLE)
        return self.linearize_cells(theta, p, items, evidence, weights)[::2]

    def linearize(self, theta: Array, p: Mapping[str, Array]) -> tuple[Array, Pullback]:
        """Log probabilities, and a function from their weights to elementwise derivatives.

        The function returns the derivative of ``sum(weights * log P)`` over categories, by each
        parameter and by ``theta``. This version takes central differences.
        """

        def slope(name: str, step: Array | float) -> Array:
            def at(sign: int) -> Array:
                moved = {"theta": theta, **p}
                moved[name] = moved[name] + sign * step
                return self.log_probabilities(NUMPY, moved.pop("theta"), moved)

            return at(1) - at(-1)

        def pullback(weights: Array) -> dict[str, Array]:
            h, gradients = 1e-6, {}
            for name in ("theta", *p):
                vector = name in self.per_boundary
                steps = h * np.eye(len(p[name]))[..., None, None] if vector else [h]
                sums = [(weights * slope(name, step)).sum(axis=0) / (2 * h) for step in steps]
                gradients[name] = np.stack(sums) if vector else sums[0]
            return gradients

        return self.log_probabilities(NUMPY, theta, p), pullback

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        """Add the items' rows to the parameter table, and fill in their `arguments`."""
        for item in items:
            for kind, prior in self.priors.items():
                labels = [[item.name, item.latent] if kind == "discrimination" else [item.name]]
                if kind in self.per_boundary:
                    labels = [[*labels[0], boundary] for boundary in item.boundaries]
                names = [description.add(item_row(item, kind, own, prior)) for own in labels]
                item.arguments[kind] = names if kind in self.per_boundary else names[0]
                if kind in self.increasing:
                    description.orderings.append(Ordering(names, intrinsic=True))
            for name in np.ravel(item.arguments.get("intercept", [])):
                slope = item.arguments.get("discrimination")
                powers = {slope: 1.0} if isinstance(slope, str) else {}
                description[name].shifts[item.latent] = Formula.product(-1, powers)

    def start(self, item: Item, summary: ItemSummary) -> dict[str, Any]:
        """Starting values, by argument. What is left out starts in the middle of its prior."""
        return {"discrimination": np.copysign(1.0, summary.correlation)}


def item_row(item: Item, kind: str, labels: Sequence[str], prior: Prior | None) -> Parameter:
    """A row whose units follow from its kind."""
    row = Parameter(kind, tuple(labels), prior=prior)
    if kind == "discrimination":
        row.units[item.latent] = -1
    if kind in ("difficulty", "location", "step"):
        row.units[item.latent] = 1
    if kind in ("difficulty", "location"):
        row.shifts[item.latent] = Formula.product(1, {})
    return row
