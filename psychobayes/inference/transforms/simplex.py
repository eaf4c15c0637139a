"""Probabilities that sum to 1, from unconstrained values."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array, Namespace, Tensor, positions, scatter_add
from psychobayes.inference import density_kernels
from psychobayes.inference.transforms.bounds import Layer, Pull, Region
from psychobayes.spec import Layout

_WORTH = 0.1  # what a person says of a small share, beside one whose class is known


class Sticks(Layer):
    """Each member breaks off 1 - Phi(-x)^(1 / c) of what is left; the derived one gets the rest.

    Under a Dirichlet distribution the breaks are independent, and the tails of x are normal,
    where on the logit scale they would be exponential. A row of ``taken`` holds members that
    are fixed or set by other layers, whose sum is not there to share.
    """

    def __init__(self, own: Array, taken: Array, sparse: bool) -> None:
        self.index, self.own, self.taken, self.sparse = own.ravel(), own, taken, sparse
        self._arrange(np.tile(np.arange(own.shape[1] + 1), (len(own), 1)), np.ones(own.shape))

    def _arrange(self, order: Array, stiffness: Array) -> None:
        """``order`` lists each simplex's members as they break off, with the derived one last."""
        self.order, self.c = order, stiffness
        places = np.argsort(order, axis=1) + order.shape[1] * np.arange(len(order))[:, None]
        self.places = places[:, :-1].ravel()

    def _mass(self, v: Array) -> Array:
        return 1 - v[..., self.taken].sum(axis=-1, keepdims=True)

    def _parts(self, v: Array) -> Array:
        own = v[..., self.own]
        rest = self._mass(v) - own.sum(axis=-1, keepdims=True)
        return np.maximum(np.concatenate([own, rest], axis=-1), 1e-300)

    def forward(self, xp: Namespace, v: Tensor) -> tuple[Tensor, Tensor, Pull]:
        x = v[..., self.own]
        mass = self._mass(v) if self.taken.size else 1.0
        log_tail = special.log_ndtr(-x)
        kept = log_tail / self.c
        log_left = kept.cumsum(axis=-1)
        log_hazard = -0.5 * (x * x + math.log(2 * math.pi)) - log_tail
        left = mass * np.exp(log_left)
        parts = np.concatenate(
            [-mass * np.exp(log_left - kept) * np.expm1(kept), left[..., -1:]], -1
        )

        def pull(gradient: Array, jacobian: float) -> None:
            arrays = self.own, self.order, self.c, x, parts, left, log_hazard
            sums = density_kernels.pull_sticks(gradient, jacobian, *arrays)
            if self.taken.size:
                by_mass = (sums[:, None] + jacobian * x.shape[1]) / mass
                scatter_add(gradient, self.taken, -by_mass.repeat(self.taken.shape[1], axis=1))

        log_jacobian = log_left + log_hazard + (np.log(mass) if self.taken.size else 0.0)
        new = parts.reshape(*parts.shape[:-2], -1)[..., self.places]
        return new, log_jacobian.sum(axis=(-2, -1)), pull

    def inverse(self, xp: Namespace, v: Tensor) -> Tensor:
        parts = self._parts(v)[..., np.arange(len(self.order))[:, None], self.order]
        left = parts[..., ::-1].cumsum(axis=-1)[..., -2::-1]
        x = -special.ndtri_exp(-self.c * np.log1p(parts[..., :-1] / left))
        return x.reshape(*x.shape[:-2], self.own.size)

    def repair(self, v: Array) -> None:
        total = v[self.taken].sum(axis=1, keepdims=True)
        if (total >= 1).any():  # only free members can exceed it
            v[self.taken] *= np.where(total < 1, 1, 0.9 / total)
        parts = self._parts(v)
        parts = np.where(parts > 1e-12, parts, 0.02)
        v[self.own] = (self._mass(v) * parts / parts.sum(axis=1, keepdims=True))[:, :-1]

    def suit(self, v: Array, persons: float) -> None:
        """Let small members break off first, with c the count of persons left, at their worth.

        An empty member's x is then near standard normal, and a full one's has about that SD too.
        """
        parts = self._parts(v)
        order = np.argsort(parts, axis=1)
        left = 1 - np.take_along_axis(parts, order, axis=1).cumsum(axis=1)[:, :-1]
        self._arrange(order, np.maximum(_WORTH * persons * left, 1.0))


def simplex_layers(
    layout: Layout, region: Region, pooled: set[int], constant: Callable[[float], int]
) -> tuple[list[Sticks], list[int]]:
    """The layers; and the derived members that they cannot keep positive, which need a check."""
    size = len(layout.free)
    simplexes = [slots.tolist() for kind, slots in layout.closures if kind == "simplex"]
    uses = Counter(slot for slots in simplexes for slot in slots)
    alike, unsafe = defaultdict(list), []
    for last, *members in simplexes:
        free = [slot for slot in members if slot < size]
        own = [
            slot
            for slot in free
            if uses[slot] == 1 and slot not in pooled and not region.ordered(slot)
            if (region.lower[slot], region.upper[slot]) == (0, 1)
        ]
        taken = [s if s < size else constant(layout.constants[s]) for s in members if s not in own]
        unsafe += [last] * (len(own) < len(free) and len(taken) > 1)
        priors = (layout.free[slot].prior for slot in own)
        sparse = any(
            p and p.distribution == "Dirichlet" and float(p.terms["a"]) < 1 for p in priors
        )
        # Among the profiles of skills, some are nearly empty as a rule.
        sparse |= len(own) > 2 and not layout.description.class_labels
        if own:
            alike[len(own), len(taken), sparse].append((own, taken))
    layers = [
        Sticks(positions([own for own, _ in rows]), positions([t for _, t in rows]), sparse)
        for (_, _, sparse), rows in alike.items()
    ]
    return layers, unsafe
