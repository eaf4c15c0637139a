"""Chooses each block's update from the description, and runs them in turn."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.data import Sample
from psychobayes.errors import ModelError, listing
from psychobayes.inference.density import Posterior
from psychobayes.inference.gibbs import conjugate
from psychobayes.inference.gibbs.blocked import TraitBlock, trait_steps
from psychobayes.inference.gibbs.equations import Equations
from psychobayes.inference.gibbs.factor_graph import MarginalTerm, Target
from psychobayes.inference.gibbs.items import Augment, ItemTerms, OgiveTerms
from psychobayes.inference.gibbs.metropolis import Proposal, Proposed, RandomWalk
from psychobayes.inference.gibbs.parameter_expansion import Rescale, Shift
from psychobayes.inference.gibbs.persons import ClassDraw, NodeDraw, TraitDraw, TraitWalk
from psychobayes.inference.gibbs.probability_tables import class_terms
from psychobayes.inference.gibbs.state import State, Step, Terms
from psychobayes.likelihood import Blocked, Integrator, supports
from psychobayes.likelihood.item_blocks import item_sets
from psychobayes.likelihood.joint.likelihood import everyone
from psychobayes.spec import Layout
from psychobayes.spec.families import Families

_LARGEST_WALK = 12  # parameters of one member
_SETTLING = 20  # sweeps of the persons alone, before a chain begins


class Scheme:
    """The steps of one sweep. With an ``integrator``, persons are summed out and not sampled.

    Another sampler may update the parameters in ``held``, and the persons unless ``persons``.
    The blocked sampler takes its lines and coordinates from ``posterior``.
    """

    def __init__(
        self,
        layout: Layout,
        families: Families,
        sample: Sample,
        start: Array,
        sampler: str,
        integrator: Integrator | None = None,
        proposal: Proposal | None = None,
        scale: Any = None,
        held: Iterable[int] = (),
        persons: bool = True,
        posterior: Posterior | None = None,
    ) -> None:
        if not isinstance(proposal, Proposal | None):
            raise ModelError("proposal= takes a pb.Proposal(draw, log_density).")
        self.layout, self.gibbs, self.persons = layout, sampler == "gibbs", persons
        self.equations = None if integrator else Equations(layout)
        if sample.weighted and not integrator:
            raise ModelError(
                "Sampling weights apply to each person's marginal likelihood, which this sampler "
                "lacks. Use the sampler 'auto'."
            )
        self.sample = sample.take(positions([])) if integrator else everyone(layout, sample)
        self._items = [] if integrator else self._item_terms(families)
        self._groups = [
            (support, np.flatnonzero(self.sample.groups == known))
            for known, support in enumerate(supports(layout, families) if self._classes else ())
        ]
        terms: list[Terms] = [MarginalTerm(layout, integrator)] if integrator else self._terms()
        self.target = Target(layout, terms, start, held)
        first, traits = self._person_steps()
        if sampler == "metropolis":
            self.steps = [*first, *traits, *self._at_once(proposal)]
        elif sampler == "blocked":
            assert posterior and self.equations and isinstance(posterior.likelihood, Blocked)
            own = self.sample.codes, self.sample.groups, self.equations.system.latents
            steps = trait_steps(self.target, posterior.chart, posterior.likelihood, *own)
            traits = [step for step in steps if not isinstance(step, TraitBlock)]
            taken = {s for step in steps if isinstance(step, TraitBlock) for s in step.slots}
            self.steps = [*self._walks(set(self.target.slots) - taken, set()), *steps]
        else:
            # What does not condition on the latent responses comes before they are drawn afresh.
            walks, draws = self._by_block()
            self.steps = [*first, *walks, *self._expansions(), *traits, *draws]
        self._settling = first + traits
        self._name_blocks(scale)

    def state(self, free: Array) -> State:
        """A state with these parameters, in which the persons are yet to be drawn."""
        sample, each = self.sample, max(1, len(self.layout.description.class_labels))
        nodes = np.zeros((self.equations.size if self.equations else 0, len(sample)))
        if self.equations:
            nodes[: sample.values.shape[1]], nodes[-1] = np.nan_to_num(sample.values.T), 1
        cells = np.zeros(len(sample), np.intp)
        return State(self.layout.complete(free), nodes, cells, each * sample.groups.astype(np.intp))

    def settle(self, state: State, rng: np.random.Generator) -> State:
        """Suit the persons to the parameters, which would otherwise lose their starting values."""
        with np.errstate(all="ignore"):
            for step in self._settling * _SETTLING:
                step(state, rng)
        state.augmented = {}
        return state

    def sweep(self, state: State, rng: np.random.Generator) -> Array:
        """Move the state, and return each block's acceptance rate."""
        with np.errstate(all="ignore"):
            rates = [step(state, rng) for step in self.steps]
        state.sweeps, state.augmented = state.sweeps + 1, {}
        return self._averages @ rates

    def units(self, state: State) -> Array:
        """latents x persons: what takes each from the working scale to the user's."""
        layout, description = self.layout, self.layout.description
        slots = np.full((len(description.latents), len(description.groups)), layout.ONE)
        for (n, k), _ in np.ndenumerate(slots):
            if row := description.find(
                "_unit", description.latents[n], group=description.groups[k]
            ):
                slots[n, k] = layout.slots[row.name]
        return layout.complete(state.values[: len(layout.free)])[slots][:, state.members]

    @property
    def _classes(self) -> bool:
        return self.equations is not None and self.layout.description.classes is not None

    def _item_terms(self, families: Families) -> list[ItemTerms]:
        assert self.equations is not None
        kind, nodes = OgiveTerms if self.gibbs else ItemTerms, self.equations.system.nodes
        groups = self.layout.description.groups
        every = (item_sets(self.layout, families, group, nodes) for group in groups)
        return [kind(list(s), self.sample.codes, fixed=not self._classes) for s in zip(*every)]

    def _terms(self) -> list[Terms]:
        assert self.equations is not None
        tabled = np.array([bool(i.table) for i in self.layout.description.items.values()], bool)
        tables = (class_terms(own, self.sample, rows, tabled) for own, rows in self._groups)
        return [*self.equations.terms, *self._items, *(terms for own in tables for terms in own)]

    def _person_steps(self) -> tuple[list[Step], list[Step]]:
        """Those that open a sweep, and those of the traits."""
        if (equations := self.equations) is None:
            return [], []
        sample, latents, items = self.sample, equations.system.latents, self._items
        first: list[Step] = []
        if self._classes and self.persons:
            first.append(ClassDraw(self.layout, self._groups, sample, equations, items))
        unknown = np.zeros((equations.size, len(sample)), bool)
        unknown[: sample.values.shape[1]] = np.isnan(sample.values.T)
        measured = [node for node in latents if any(node in t.items.nodes for t in items)]
        unknown[np.setdiff1d(latents, measured)] = self.persons
        first += [NodeDraw(equations, unknown)] if unknown.any() else []
        traits: list[Step] = [Augment(terms) for terms in items if isinstance(terms, OgiveTerms)]
        for node in measured if self.persons else ():
            traits.append((TraitDraw if self.gibbs else TraitWalk)(equations, node, items))
        return first, traits

    def _at_once(self, proposal: Proposal | None) -> list[Step]:
        if not self.target.slots:
            return []
        members = positions([self.target.slots])
        why = "one proposal moves them all, " + (
            "given the persons" if self.equations else "with the persons summed out"
        )
        step = (
            Proposed(self.target, members, proposal)
            if proposal
            else RandomWalk(self.target, members, why)
        )
        step.block = "parameters"
        return [step]

    def _by_block(self) -> tuple[list[Step], list[Step]]:
        """Random walks, and draws from full conditionals."""
        target = self.target
        kinds = (conjugate.normal_draws, conjugate.wishart_draws, conjugate.dirichlet_draws)
        draws = [step for kind in kinds if self.gibbs for step in kind(target)]
        rest = set(target.slots).difference(*(step.members.ravel().tolist() for step in draws))
        # A slope and its thresholds go closely together, so it joins their move.
        keys = {terms.key for terms in self._items}
        items = {term for slot in rest for term in target.touches[slot] if term[0] in keys}
        rest |= {slot for slot in target.slots if not items.isdisjoint(target.touches[slot])}
        return self._walks(rest, items), list(draws)

    def _walks(self, rest: set[int], items: set[tuple[int, int]]) -> list[Step]:
        target = self.target
        members = [
            part.tolist()
            for member in target.together(sorted(rest))
            for part in np.array_split(member, -(-len(member) // _LARGEST_WALK))
        ]
        walks: list[Step] = []
        for batch in target.batches(members):
            why = "given the persons, its parts are independent, so each is accepted alone"
            if self.gibbs and not items.isdisjoint(target.touches[batch[0, 0]]):
                why = "thresholds mix only with the latent responses integrated out (Cowles 1996)"
            elif self.gibbs:
                why = "its full conditional has no standard form"
            walks.append(RandomWalk(target, batch, why))
        return walks

    def _expansions(self) -> list[Step]:
        assert self.equations is not None
        system = self.equations.system
        moves = (
            kind(self.target, system.nodes[node], node)
            for node in system.latents
            for kind in (Rescale, Shift) * self.persons
        )
        return [move for move in moves if len(move.slots)]

    def _name_blocks(self, scale: Any) -> None:
        """Steps of one name and update make a block. Gives each its proposal's SD, if any."""
        blocks: dict[tuple[str, str], list[Step]] = {}
        for key, step in enumerate(self.steps):
            step.key = key
            blocks.setdefault((step.block, step.update), []).append(step)
        self.blocks: list[dict[str, str]] = []
        self._averages = np.zeros((len(blocks), len(self.steps)))
        tunable: dict[str, list[Step]] = {}
        for n, ((name, update), steps) in enumerate(blocks.items()):
            stat = "acceptance_" + re.sub(r"\W+", "_", name)
            if any(stat == block["stat"] for block in self.blocks):
                name, stat = f"{name} ({n + 1})", f"{stat}_{n + 1}"
            self.blocks.append({"block": name, "update": update, "why": steps[0].why, "stat": stat})
            self._averages[n, [step.key for step in steps]] = 1 / len(steps)
            tunable |= {name: steps} if steps[0].tunable else {}
        given = scale if isinstance(scale, Mapping) else dict.fromkeys(tunable or [""], scale)
        for name, sd in given.items() if scale is not None else ():
            if name not in tunable or not isinstance(sd, numbers.Real) or not 0 < float(sd) < 1e6:
                raise ModelError(
                    "proposal_scale= takes a positive number, or a dict of them by block. The "
                    f"blocks with a random walk are: {listing(map(repr, tunable), 20) or 'none'}."
                )
            for step in tunable[name]:
                step.scale = float(sd)
