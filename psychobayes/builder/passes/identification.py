"""Sets each latent variable's scale and origin, unless the user's constraints already do.

Stretching or moving a latent variable, and its parameters with it, leaves the likelihood alone.
A fixed value or an equality forbids some of those motions: a linear condition on them. A
convention, such as a variance of 1, is applied only if it forbids a motion that is still open.
"""

import zlib

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Draft
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Description, Parameter

_TOLERANCE = 1e-9


class Motions:
    """The motions of the latent scales that no condition has forbidden yet."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.axes = {
            (latent, group, motion): None
            for latent in description.latents
            if latent not in description.effects
            for group in description.groups
            for motion in ("scale", "origin")
        }
        self._position = {axis: position for position, axis in enumerate(self.axes)}
        self.open = np.eye(len(self.axes))  # orthonormal columns

    def effect(self, row: Parameter, group: str | None, value: float | None = None) -> Array:
        """How fast each motion changes a row's value, as one group uses it."""
        effect = np.zeros(len(self.axes))
        value = self._value(row.name) if value is None else value
        for latent, power in row.units.items():
            if (latent, group, "scale") in self.axes:
                effect[self._position[latent, group, "scale"]] += power * value
        for latent, formula in row.shifts.items():
            if (latent, group, "origin") not in self.axes:
                continue
            rate = formula.evaluate(
                lambda name: self._value(self.description.in_group(name, group))
            )
            effect[self._position[latent, group, "origin"]] += rate
        return effect

    def effects(self, row: Parameter, value: float | None = None) -> list[Array]:
        groups = self.description.groups if row.group is None else [row.group]
        return [self.effect(row, group, value) for group in groups]

    def moves(self, effect: Array) -> bool:
        return bool(np.linalg.norm(effect @ self.open) > _TOLERANCE * np.linalg.norm(effect))

    def forbid(self, effect: Array) -> bool:
        """Keep only the motions without this effect. Returns whether there were others."""
        if not self.open.size or not self.moves(effect):
            return False
        self.open = self.open @ np.linalg.svd((effect @ self.open)[None])[2][1:].T
        return True

    def forbid_all(self, effects: list[Array]) -> bool:
        return sum(map(self.forbid, effects)) > 0

    def _value(self, name: str) -> float:
        """A row's fixed value, or else an arbitrary one that equal rows share."""
        source = self.description.source(name)
        generic = 1 + zlib.crc32(source.name.encode()) / 2**32
        return generic if source.value is None else source.value


def set_scales(draft: Draft) -> Motions:
    """Apply the conventions that are needed, and record how each scale is set."""
    description, motions = draft.description, Motions(draft.description)
    setters: dict[str, list[str]] = {latent: [] for latent in description.latents}

    def impose(row: Parameter, effects: list[Array], how: str) -> bool:
        needed = motions.forbid_all(effects)
        touched = row.units if row.kind == "mean" else row.units | row.shifts
        for latent in touched.keys() & setters.keys() if needed else ():
            setters[latent].append(how)
        return needed

    # Approximate equality sets a scale as exact equality does.
    loose = [(names[0], description[n]) for names, *_ in draft.near for n in names[1:]]
    loose = [(first, row) for first, row in loose if row.free]
    for first, row in loose:
        row.equal_to = first
    for name in draft.firm - draft.freed:
        if description.source(name).free:
            description.source(name).value = draft.conventions[name]
            draft.applied.append(name)
    for row in description:
        source = description.source(row.name)
        if source.value is not None:
            impose(row, motions.effects(row), f"{row.name} = {source.value:g}")
        elif not row.derived and (row.equal_to or len(description.groups) > 1):
            shared = motions.effects(source)[0]
            how = f"{row.name} = {row.equal_to}" if row.equal_to else f"{row.name} equal in groups"
            impose(row, [effect - shared for effect in motions.effects(row)], how)
    for name, value in draft.conventions.items():
        row, source = description[name], description.source(name)
        available = source.free and name not in draft.freed
        if available and impose(row, motions.effects(row, value), f"{name} = {value:g}"):
            source.value = value
            draft.applied.append(name)
    for _, row in loose:
        row.equal_to = None
    description.scales = [f"{latent}: {listing(how, 6)}" for latent, how in setters.items() if how]
    return motions


def check_scales(description: Description, motions: Motions) -> None:
    """Refuse a scale that is still open, unless the user's priors hold it."""
    for row in description:
        informed = row.own_prior and row.prior is not None and not row.prior.parents
        if informed and motions.forbid_all(motions.effects(row)):
            description.scales.append(f"set only by the priors on {row.kind}")
    if motions.open.size:
        latent, group, motion = list(motions.axes)[np.abs(motions.open[:, 0]).argmax()]
        kind = "variance" if motion == "scale" else "mean"
        where = "" if group is None else f" in group {group!r}"
        raise ModelError(
            f"Nothing sets the {motion} of {latent!r}{where}, so the model is not identified. "
            f"Fix {kind}[{latent}], a loading or an item parameter, or give one an "
            "informative prior."
        )
