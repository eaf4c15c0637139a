"""Classes that only their labels tell apart are matched across draws, and numbered by share."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from psychobayes._util.arrays import Array
from psychobayes.spec import Layout
from psychobayes.spec.discrete_latents import SHARES


@dataclass(frozen=True)
class _Block:
    """Exchangeable classes, and the values that go with them."""

    classes: list[int]
    known: int | None  # the one known group whose labels these are, if they are not those of all
    slots: Array  # classes x values
    shares: Array  # which of the values are shares
    profile: Array  # which of them say what a class is


class Labels:
    """Relabels by response profile (Stephens 2000; Celeux 1998), which leaves the density alone."""

    def __init__(self, layout: Layout) -> None:
        description, self.layout = layout.description, layout
        remainders = {closure.names[0] for closure in description.closures}
        rows = defaultdict(list)  # by known group
        for row in description:
            copies = description.across_classes(row)
            primary = all(not r.derived or r.name in remainders for r in copies)
            slots = layout.index([r.name for r in copies])
            if copies[0] is row and primary and len(set(slots)) > 1:
                known = next(
                    (g for g in description.group_labels if g in description.scopes(row.group)),
                    None,
                )
                rows[known].append((row, slots))
        # Groups that share no class's parameters each have labels of their own.
        parts = {None: [x for own in rows.values() for x in own]} if None in rows else rows
        self.blocks = []
        for classes in description.classes.exchangeable if description.classes else ():
            for group, own in parts.items():
                shares = np.array([row.kind in SHARES for row, _ in own])
                slots = np.array([some[classes] for _, some in own]).T
                position = None if group is None else description.group_labels.index(group)
                self.blocks.append(_Block(classes, position, slots, shares, ~shares | shares.all()))

    def relabel(self, free: Array) -> tuple[Array, list[Array]]:
        """The draws, agreeing with each other; and for each block, each draw's old labels."""
        if not self.blocks:
            return free, []
        values, orders = self.layout.complete(free).reshape(-1, self.layout.size), []
        first: dict[int, Array] = {}
        for block in self.blocks:
            x = values[:, block.slots]
            order = _consensus(x[..., block.profile])
            mean = np.take_along_axis(x, order[..., None], axis=1).mean(axis=0)
            final = np.argsort(-mean[:, block.shares].sum(axis=1), kind="stable")
            profile = mean[:, block.profile]
            model = first.setdefault(block.classes[0], profile[final])
            if block.known and model.shape == profile.shape:  # as like the first group's as can be
                final = _match(
                    profile[None], model, np.ptp(model, axis=0) + np.ptp(profile, axis=0)
                )[0]
            orders.append(order[:, final].reshape(*free.shape[:-1], -1))
            values[:, block.slots] = np.take_along_axis(x, order[:, final, None], axis=1)
        return values[:, : free.shape[-1]].reshape(free.shape), orders

    def map_slots(self, slots: Array, orders: list[Array]) -> Array:
        """Where the values in ``slots`` are after `relabel`, given one draw's order per block."""
        destinations = np.arange(self.layout.size)
        for block, order in zip(self.blocks, orders):
            destinations[block.slots[order]] = block.slots
        return destinations[slots]

    def renumber(self, members: Array, orders: list[Array], groups: Array) -> Array:
        """Persons' classes, from 0 and as ... x persons, under the labels that `relabel` gave."""
        new = members.copy()
        for block, order in zip(self.blocks, orders):
            whose = block.known is None or groups == block.known
            for place, label in enumerate(block.classes):
                new[(members == np.array(block.classes)[order[..., place, None]]) & whose] = label
        return new

    def align(self, free: Array, model: Array, scale: Array) -> tuple[Array, Array]:
        """Points x parameters, labelled as the model is; and which of them already were.

        ``model`` and ``scale`` are vectors of all values.
        """
        values, same = self.layout.complete(free), np.ones(len(free), bool)
        for block in self.blocks:
            x, slots = values[:, block.slots], block.slots[:, block.profile]
            order = _match(x[..., block.profile], model[slots], scale[slots].mean(axis=0))
            values[:, block.slots] = np.take_along_axis(x, order[..., None], axis=1)
            same &= (order == np.arange(order.shape[1])).all(axis=1)
        return values[:, : free.shape[-1]], same

    def like(self, free: Array, own: Array, model: Array) -> Array:
        """All points relabelled alike, so that the values ``own`` come nearest those of ``model``.

        Those that the model lacks are NaN.
        """
        values = self.layout.complete(free)
        for block in self.blocks:
            slots = block.slots[:, np.isfinite(model[block.slots]).all(axis=0)]
            order = _match(own[slots][None], model[slots], np.ones(slots.shape[1]))[0]
            values[..., block.slots] = values[..., block.slots[order]]
        return values[..., : free.shape[-1]]


def _consensus(x: Array) -> Array:
    """For draws x classes x values, the order of each draw's classes that makes them most alike."""
    model, scale = x[len(x) // 2], x.std(axis=(0, 1))
    order = np.zeros(x.shape[:2], int)
    for _ in range(20):
        order, before = _match(x, model, scale), order
        if (order == before).all():
            break
        aligned = np.take_along_axis(x, order[..., None], axis=1)
        model, scale = aligned.mean(axis=0), np.sqrt(aligned.var(axis=0).mean(axis=0))
    return order


def _match(x: Array, model: Array, scale: Array) -> Array:
    """For each draw, the class that is nearest each of the model's."""
    centre, weights = model.mean(axis=0), np.where(scale > 0, scale, np.inf) ** -2.0
    likeness = ((model - centre) * weights) @ (x - centre).mT
    order = likeness.argmax(axis=2)
    for draw in np.flatnonzero((np.sort(order, axis=1) != np.arange(order.shape[1])).any(axis=1)):
        order[draw] = optimize.linear_sum_assignment(likeness[draw], maximize=True)[1]
    return order
