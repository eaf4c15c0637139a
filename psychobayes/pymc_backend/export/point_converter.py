"""Between a point of one of our PyMC models, and arrays of parameters and persons."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.traversal import ancestors

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood import Integrator, System, systems
from psychobayes.spec import Description, Layout
from psychobayes.spec.families import Families

type Point = dict[str, Array]

# A few array operations a call cost less than seconds of compiling.
_PLAIN = pytensor.compile.Mode(linker="py", optimizer="fast_compile")


def group_tag(description: Description, known: int) -> str:
    """What ends the names of a known group's variables."""
    return f"_group{known + 1}" * bool(description.grouping)


@dataclass
class Origin:
    """What a `pm.Model` was made from. It stays with that model, as ``model.psychobayes``."""

    layout: Layout
    families: Families
    sample: Sample
    start: Array
    integrator: Integrator | None  # of the marginal form
    pieces: dict[str, Array] = field(default_factory=dict)  # each variable's slots
    names: set[str] = field(default_factory=set)  # of all that we added


class Bridge:
    """Divides a model's variables into those that our steps may update, and those held.

    Our steps know only our part of the model. So whatever a user's own term depends on is held,
    and left to another step method, as is whatever ``chosen`` leaves out.
    """

    def __init__(self, model: pm.Model, chosen: list[Any] | None) -> None:
        if not isinstance(origin := getattr(model, "psychobayes", None), Origin):
            raise ModelError("This step method needs the pm.Model that to_pymc() returns.")
        if any(name.startswith("_missing") for name in origin.names):
            raise ModelError(
                "This step method cannot hold missing values in a predictor. Use fit()."
            )
        self.model, self.origin, self.layout = model, origin, origin.layout
        ours = [rv for rv in model.free_RVs if rv.name in origin.names]
        of_persons = [rv for rv in ours if rv.name not in origin.pieces]
        left = {rv.name for rv in ours if chosen and model.rvs_to_values[rv] not in chosen}
        slots, self.persons = self._depended_on(left | self._named_by_users())
        self.pieces = [
            rv
            for rv in ours
            if rv.name in origin.pieces and slots.isdisjoint(origin.pieces[rv.name].flat)
        ]
        updated = {slot for rv in self.pieces for slot in origin.pieces[rv.name].flat}
        self.held = sorted(set(range(len(self.layout.free))) - updated)
        self.vars = [model.rvs_to_values[rv] for rv in self.pieces + of_persons * self.persons]
        if not self.vars:
            raise ModelError("Your own terms depend on every variable. Leave out step=.")
        self._systems = systems(self.layout)

    def _named_by_users(self) -> set[str]:
        model, names = self.model, self.origin.names
        terms = [v for v in (*model.basic_RVs, *model.potentials) if v.name not in names]
        ours = [model[name] for name in names]
        return {v.name for v in set(ancestors(terms, blockers=ours)) & set(ours)}

    def _depended_on(self, names: set[str]) -> tuple[set[int], bool]:
        """The parameters behind these variables, and whether none of them is the persons'."""
        layout, pieces, slots = self.layout, self.origin.pieces, []
        for name in names & (layout.stored.keys() | pieces.keys()):
            rows = layout.stored.get(name, ())
            slots += (
                [*pieces[name].flat] if name in pieces else [layout.slots[r.name] for r in rows]
            )
        persons = names <= layout.stored.keys() | pieces.keys()
        # The graph holds standardized persons, whose traits would move with these.
        for system in () if persons else systems(layout):
            slots += [*system.path_slots[system.latents].flat]
            slots += [*system.spread_slots[system.latents].flat]
        return layout.ancestry(slots), persons

    @cached_property
    def _to_natural(self) -> Any:
        model = self.model
        rvs = [model[name] for name in self.origin.pieces]
        inputs = [model.rvs_to_values[rv] for rv in rvs]
        outputs = model.replace_rvs_by_values(rvs)
        function = pytensor.function(inputs, outputs, mode=_PLAIN, on_unused_input="ignore")
        return [value.name for value in inputs], function

    @cached_property
    def _from_natural(self) -> Any:
        inputs, transforms = [rv.type() for rv in self.pieces], self.model.rvs_to_transforms
        outputs = [
            x.copy() if transforms[rv] is None else transforms[rv].forward(x, *rv.owner.inputs)
            for rv, x in zip(self.pieces, inputs)
        ]
        return pytensor.function(inputs, outputs, mode=_PLAIN, on_unused_input="ignore")

    def parameters(self, point: Point) -> Array:
        values, (names, function) = self.layout.constants.copy(), self._to_natural
        for slots, own in zip(self.origin.pieces.values(), function(*(point[n] for n in names))):
            values[slots] = own
        return values[: len(self.layout.free)]

    def of_parameters(self, values: Array) -> Point:
        own = self._from_natural(
            *(np.asarray(values[self.origin.pieces[rv.name]]) for rv in self.pieces)
        )
        return {self.model.rvs_to_values[rv].name: x for rv, x in zip(self.pieces, own)}

    def cells(self, point: Point, groups: Array) -> Array:
        cells = np.zeros(len(groups), np.intp)
        for known in np.unique(groups) if self.layout.description.classes else ():
            cells[groups == known] = point[f"_cell{group_tag(self.layout.description, known)}"]
        return cells

    def latents(self, point: Point, values: Array, nodes: Array, members: Array) -> Array:
        """latents x persons, from the point's standardized values and the other ``nodes``."""
        nodes = nodes.copy()
        for name, system, rows, own in self._populations(members):
            paths, root = _matrices(system, values)
            nodes[np.ix_(system.latents, rows)] = 0
            sources = paths @ nodes[:, rows] + root @ point[name][:, own]
            loop = np.eye(len(root)) - paths[:, system.latents]
            nodes[np.ix_(system.latents, rows)] = np.linalg.solve(loop, sources)
        return nodes[self._systems[0].latents]

    def of_persons(self, values: Array, nodes: Array, members: Array, cells: Array) -> Point:
        """``nodes`` are on the user's scale."""
        description = self.layout.description
        point: Point = {}
        for name, system, rows, own in self._populations(members):
            paths, root = _matrices(system, values)
            residuals = nodes[np.ix_(system.latents, rows)] - paths @ nodes[:, rows]
            z = point.setdefault(name, np.empty((len(root), len(own))))
            z[:, own] = np.linalg.solve(root, residuals)
        groups = members // max(1, len(description.class_labels))
        for known in np.unique(groups) if description.classes else ():
            point[f"_cell{group_tag(description, known)}"] = cells[groups == known]
        return point

    def _populations(self, members: Array) -> list[tuple[str, System, Array, Array]]:
        """Each one's variable and system, its persons, and which of its known group they are."""
        description = self.layout.description
        each = max(1, len(description.class_labels))
        return [
            (
                f"_z{group_tag(description, k // each)}",
                system,
                np.flatnonzero(members == k),
                members[members // each == k // each] == k,
            )
            for k, system in enumerate(self._systems if description.latents else ())
        ]


def _matrices(system: System, values: Array) -> tuple[Array, Array]:
    """The paths to the latents, and the root of their residual covariances."""
    spread = values[system.spread_slots[np.ix_(system.latents, system.latents)]]
    return values[system.path_slots[system.latents]], np.linalg.cholesky(spread)
