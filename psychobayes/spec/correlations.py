"""Sorts the correlations into blocks that a change of variables can keep positive definite."""

from collections import Counter

from psychobayes.spec.layout import Layout
from psychobayes.spec.parameters import CORRELATIONS

type Block = dict[int, tuple[str, str]]  # the slot of each correlation, and its two variables


def correlation_blocks(layout: Layout) -> tuple[list[Block], bool]:
    """Connected sets of correlations that are plainly free; and whether there are others too.

    A matrix with others (tied, bounded, fixed or given as covariances) has to be checked.
    """
    description, irregular = layout.description, False
    found: dict[tuple[tuple[int, tuple[str, ...]], ...], None] = {}
    ordered = {layout.slots[name] for ordering in description.orderings for name in ordering.names}
    for group in description.groups:
        pairs = {
            row.labels: layout.slots[row.name]
            for row in description
            if row.role in CORRELATIONS and row.group in description.scopes(group)
            if layout.constants[layout.slots[row.name]] != 0
            if row.hidden or description.find(f"_{row.kind}", *row.labels, group=group) is None
        }
        while pairs:
            variables = set(next(iter(pairs)))
            while grown := {x for pair in pairs if variables & set(pair) for x in pair} - variables:
                variables |= grown
            found[tuple((pairs.pop(p), p) for p in list(pairs) if p[0] in variables)] = None
    uses, blocks = Counter(slot for own in found for slot, _ in own), []
    for own in found:
        rows = [layout.rows[slot] for slot, _ in own]
        plain = all(
            r.free and r.bounds == (-1, 1) and not (r.prior and r.prior.parents) for r in rows
        )
        if plain and all(uses[slot] == 1 and slot not in ordered for slot, _ in own):
            blocks.append({slot: (a, b) for slot, (a, b) in own})
        else:
            irregular = True
    return blocks, irregular
