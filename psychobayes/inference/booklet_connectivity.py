"""Refuses booklets that nothing puts on one scale."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import DataError, listing
from psychobayes.spec import Layout

_STEP = 1e-5


def check_connected(layout: Layout, sample: Sample, start: Array) -> None:
    """Sets of items with no person in common may still be tied by their parameters."""
    description, seen = layout.description, sample.codes[sample.frequencies > 0] >= 0
    if seen.all(axis=1).any():
        return
    answered = sparse.csr_array(seen, dtype=np.float32)
    sets = csgraph.connected_components(answered.T @ answered)[1]
    items = list(description.items.values())
    for trait in description.traits:
        own = [n for n, item in enumerate(items) if item.latent == trait and seen[:, n].any()]
        parts = [[items[n].name for n in own if sets[n] == k] for k in np.unique(sets[own])]
        for part in (part for part in parts if parts[1:] and _shifts_freely(layout, start, part)):
            other = parts[part is parts[0]]
            raise DataError(
                f"The booklets do not connect: no person links {listing(part, 4)} with "
                f"{listing(other, 4)}, so harder items look the same as weaker persons. Add common "
                "items, or anchor each set. If the booklets were assigned at random, say so with "
                "pb.Responses(frame, equivalent=True)."
            )


def _shifts_freely(layout: Layout, start: Array, names: list[str]) -> bool:
    """Whether some change of the parameters moves just these items along the scale."""
    description, values = layout.description, layout.complete(start)
    slots, shifted = [], []
    for item in description.items.values():
        for name in np.ravel(item.arguments.get("intercept", [])).tolist():
            for group in description.groups if isinstance(name, str) else ():
                slots.append(layout.slots[description.in_group(name, group)])
                shifted.append(item.name in names)
    steps = _STEP * np.eye(len(start))
    changes = ((layout.complete(start + steps) - values)[:, slots] / _STEP).T
    # A family's intercepts may move by unlike amounts, so it is enough that the others stay.
    inside = np.array(shifted, bool)
    rest = changes[~inside]
    alone = changes[inside] - changes[inside] @ np.linalg.pinv(rest, 1e-6) @ rest
    return bool(inside.any() and (np.abs(alone).max(axis=1) > 1e-4).all())
