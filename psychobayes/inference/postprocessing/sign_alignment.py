"""A trait and its mirror image fit equally well. Draws are turned to face one way."""

from collections import defaultdict

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.inference.density import Posterior
from psychobayes.spec import Layout, Parameter
from psychobayes.spec.parameters import CORRELATIONS

_INTERIOR_STEP = 1e-8


def move_into_interior(free: Array, start: Array) -> Array:
    """Points a negligible step toward ``start``. A point on a boundary has no coordinates."""
    return free + _INTERIOR_STEP * (start - free)


class Mirror:
    """Reflects one trait: every parameter that is odd in its unit changes sign together."""

    def __init__(self, layout: Layout, latent: str, group: str | None, start: Array) -> None:
        self.latent, self.group = latent, group
        odd = {
            layout.slots[row.name]: row
            for row in _odd_rows(layout, latent)
            if group is None or row.group == group
        }
        # The mean of a hierarchy turns with its members.
        members = defaultdict(set)
        for slot, row in enumerate(layout.free):
            if row.prior and isinstance(mean := row.prior.arguments.get("mu"), str):
                members[layout.slots[mean]].add(slot)
        means = [slot for slot, own in members.items() if own <= odd.keys()]
        # Where there is no marginal likelihood, every row must be seen to turn as it should.
        rows = [r for r in layout.description if not r.hidden and f"_{r.name}" not in layout.slots]
        rows = [r for r in rows if r.role in CORRELATIONS or latent in r.units]
        turning = [layout.slots[row.name] in odd and group in (None, row.group) for row in rows]
        self._links = layout.index([row.name for row in rows]), np.where(turning, -1, 1)
        effects = set(layout.description.effects)
        self._tangled = any(r.role in CORRELATIONS and effects & set(r.labels) for r in rows)
        self.signs = np.ones(len(layout.free))
        self.signs[[slot for slot in [*odd, *means] if slot < len(self.signs)]] = -1

        slopes = [layout.rows[slot] for slot, row in odd.items() if row.units.get(latent, 0) < 0]
        self._slopes = positions([layout.slots[row.name] for row in slopes if row.free])
        self._heading = start[self._slopes] / [layout.rows[s].typical ** 2 for s in self._slopes]
        # Whether the user says which way the trait points. If not, the data's way is meant, even
        # where the mirror image would slip past a constraint or suit a prior a little better.
        self.directed = any(map(_has_sign, slopes))
        # Differences between classes can reverse the correlations that gave the start its signs.
        self._usual: Array | None = None
        if layout.description.class_labels[1:] and len(self._slopes):
            rows = [layout.rows[slot] for slot in self._slopes]
            self._usual = np.array([_usual_sign(layout, row) / row.typical for row in rows])

    def backwards(self, free: Array) -> Array:
        """Whether the slopes point against those that the data suggest."""
        if self._usual is None:
            return free[..., self._slopes] @ self._heading < 0
        slopes = free[..., self._slopes] * self._usual
        axis = np.linalg.svd(slopes.reshape(-1, len(self._usual)), full_matrices=False)[2][0]
        votes = np.sign(axis[np.abs(axis) > 0.2 * np.abs(axis).max()])
        return slopes @ axis * (votes.sum() or votes[0]) < 0

    def is_symmetry(self, posterior: Posterior, free: Array) -> bool:
        """Whether reflecting these points keeps them possible, and keeps their density."""
        with np.errstate(all="ignore"):
            (slots, signs), layout = self._links, posterior.layout
            before, after = (layout.complete(x)[:, slots] for x in (free, free * self.signs))
            return (
                not self._tangled
                and np.allclose(before * signs, after)
                and all(
                    np.isfinite(posterior.chart.inverse(point * self.signs)).all()
                    and abs(
                        posterior.of_parameters(point)[0]
                        - posterior.of_parameters(point * self.signs)[0]
                    )
                    < 1e-6
                    for point in free
                )
            )


def _usual_sign(layout: Layout, slope: Parameter) -> int:
    """A distractor's slope lies below that of the keyed option, which is 0."""
    item = layout.description.items.get(slope.labels[0])
    return -1 if item and item.coding.key and len(slope.labels) > 2 else 1


def _has_sign(slope: Parameter) -> bool:
    """Whether its value, limits or prior leave little doubt about a slope's sign."""
    if not slope.free or slope.prior is None:
        return bool(slope.value)
    if not slope.bounds[0] < 0 < slope.bounds[1]:
        return True
    if not slope.own_prior or slope.prior.parents:
        return False
    arguments = (np.full(1000, value) for value in slope.prior.terms.values())
    signs = np.sign(slope.prior.form.draw(np.random.default_rng(0), *arguments))
    return bool(abs(signs.mean()) > 0.95)


def _odd_rows(layout: Layout, latent: str) -> list[Parameter]:
    return [
        row
        for row in layout.description
        if row.units.get(latent, 0) % 2 or (row.role in CORRELATIONS and latent in row.labels)
    ]


def mirrors(layout: Layout, start: Array) -> list[Mirror]:
    """One for each trait; or for each trait and group, where the groups share nothing of it."""
    description, found = layout.description, []
    for latent in (name for name in description.latents if name not in description.effects):
        rows = [row for row in _odd_rows(layout, latent) if row.value != 0]
        linked = any(r.group is None or r.equal_to or (r.prior and r.prior.parents) for r in rows)
        found += [
            Mirror(layout, latent, g, start) for g in ([None] if linked else description.groups)
        ]
    return found


def orient(
    posterior: Posterior, start: Array, free: Array
) -> tuple[Array, dict[tuple[str, str | None], Array]]:
    """Reflect the draws that face backwards, where that is an exact symmetry of the posterior.

    Also returns which draws were reflected, by trait and group.
    """
    turned = {}
    for mirror in mirrors(posterior.layout, start):
        backwards = mirror.backwards(free)
        probes = free[backwards][:: max(1, backwards.sum() // 3)]
        if backwards.any() and mirror.is_symmetry(posterior, move_into_interior(probes, start)):
            free = np.where(backwards[..., None], free * mirror.signs, free)
            turned[mirror.latent, mirror.group] = backwards
    return free, turned


def direction_faults(layout: Layout, start: Array, free: Array) -> list[str]:
    """Draws that face backwards and cannot be reflected would blur or reverse every score."""
    return [
        f"{mirror.latent!r} turned round in {share:.0%} of the draws; fix the sign of a slope"
        for mirror in mirrors(layout, start)
        if not mirror.directed and (share := mirror.backwards(free).mean()) > 0.005
    ]
