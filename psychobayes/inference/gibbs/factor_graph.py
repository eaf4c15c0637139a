"""The posterior as a sum of terms, and which of them each free parameter touches."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import Array, positions
from psychobayes.inference import density_kernels
from psychobayes.inference.density import JointPrior
from psychobayes.inference.gibbs.state import State, Terms
from psychobayes.inference.transforms.bounds import Region
from psychobayes.likelihood import Integrator, systems
from psychobayes.spec import Layout
from psychobayes.spec.parameters import CORRELATIONS

type Members = Array  # members x slots: sets of parameters that are independent given the rest


class PriorTerms(Terms):
    """One term for each row's prior and limits, and one for each order."""

    def __init__(self, layout: Layout) -> None:
        self.prior, self.region, size = JointPrior(layout), Region(layout), len(layout.free)
        self.lower, self.upper = np.full((2, layout.size), np.nan)
        self.lower[:size], self.upper[:size] = self.region.lower, self.region.upper
        self.inputs = [positions([])] * layout.size
        for slot in [*range(size), *(slots[0] for _, slots in layout.closures)]:
            prior = layout.rows[slot].prior
            self.inputs[slot] = positions([slot, *layout.index(prior.parents if prior else [])])
        self.lower[[slots[0] for kind, slots in layout.closures if kind == "simplex"]] = 0
        pairs = [(low, high) for high in range(size) for low in self.region.below[high]]
        self.pairs = positions(pairs).reshape(-1, 2).T
        self.inputs += list(self.pairs.T)

    def parts(self, state: State, values: Array) -> Array:
        logs = self.prior.by_row(values)
        logs[(values <= self.lower) | (values >= self.upper)] = -np.inf
        if not self.pairs.size:
            return logs
        return np.append(logs, np.where(values[self.pairs[0]] < values[self.pairs[1]], 0, -np.inf))


class MarginalTerm(Terms):
    """The whole likelihood, with the persons summed out."""

    def __init__(self, layout: Layout, integrator: Integrator) -> None:
        correlated = any(row.role in CORRELATIONS for row in layout.description)
        self.integrator, self.systems = integrator, systems(layout) * correlated
        self.inputs = [integrator.inputs]

    def parts(self, state: State, values: Array) -> Array:
        possible = all(system.definite(values) for system in self.systems)
        return np.array([self.integrator(values)[0] if possible else -np.inf])


class Target:
    """``held`` lists the free parameters that some other sampler updates."""

    def __init__(
        self, layout: Layout, likelihood: list[Terms], start: Array, held: Iterable[int]
    ) -> None:
        self.layout, self.prior, self.likelihood = layout, PriorTerms(layout), likelihood
        self.terms, self.start = [self.prior, *likelihood], start
        self.slots = sorted(set(range(len(layout.free))) - set(held))
        self.touches: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for key, terms in enumerate(self.terms):
            terms.key = key
            for term, inputs in enumerate(terms.inputs):
                for slot in layout.ancestry(inputs):
                    self.touches[slot].add((key, term))
        self._stages = [stage.arrays for stage in layout.stages(list(self.touches))]

    def derived(self, values: Array) -> Array:
        """Bring the derived values up to date, in place."""
        for arrays in self._stages:
            density_kernels.derive(values, *arrays)
        return values

    def somewhere(self, seed: int) -> Array:
        """Values in general position, to find out how one thing depends on another."""
        noise = np.random.default_rng(seed).uniform(0.01, 0.02, len(self.start))
        return self.derived(self.layout.complete(self.start + noise * self.typical))

    @cached_property
    def typical(self) -> Array:
        return np.array([row.typical for row in self.layout.free])

    def only_as(self, form: str) -> list[int]:
        """The parameters that enter the likelihood, and in no other form."""
        others = self.layout.ancestry(
            slot for terms in self.likelihood for slot in terms.apart_from(form)
        )
        return [slot for slot in self.slots if slot not in others and self.likelihood_of(slot)]

    def likelihood_of(self, slot: int) -> frozenset[tuple[int, int]]:
        return frozenset(term for term in self.touches[slot] if term[0] != Terms.PRIOR)

    def together(self, slots: Iterable[int]) -> list[list[int]]:
        """Parameters that touch the same terms of the likelihood, such as those of one item."""
        members = defaultdict(list)
        for slot in slots:
            members[self.likelihood_of(slot) or slot].append(slot)
        return list(members.values())

    def batches(self, members: Iterable[list[int]]) -> list[Members]:
        """Members that share no term can be updated at once, each accepted on its own."""
        found: dict[tuple[str, ...], list[tuple[list[list[int]], set[tuple[int, int]]]]] = {}
        for member in members:
            touched = set().union(*(self.touches[slot] for slot in member))
            alike = found.setdefault(tuple(self.layout.free[slot].role for slot in member), [])
            batch = next((batch for batch in alike if touched.isdisjoint(batch[1])), None)
            if batch is None:
                alike.append(batch := ([], set()))
            batch[0].append(member)
            batch[1].update(touched)
        return [positions(batch) for alike in found.values() for batch, _ in alike]

    def owners(self, members: Members) -> list[tuple[Terms, Array]]:
        """The terms that a batch touches, with each one's member; one past the last for none."""
        found: dict[int, Array] = {}
        for member, slots in enumerate(members):
            for key, term in (term for slot in slots for term in self.touches[slot]):
                if key not in found:
                    found[key] = np.full(len(self.terms[key].inputs), len(members))
                found[key][term] = member
        return [(self.terms[key], owner) for key, owner in sorted(found.items())]

    def name_of(self, members: Members) -> str:
        return ", ".join(dict.fromkeys(self.layout.free[slot].role for slot in members[0]))
