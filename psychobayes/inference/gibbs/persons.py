"""Updates of all persons at once: given the parameters, they are independent."""

from dataclasses import replace

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array, draw_columns
from psychobayes.data import MISSING, Sample
from psychobayes.inference.gibbs.equations import Equations
from psychobayes.inference.gibbs.items import ItemTerms, OgiveTerms
from psychobayes.inference.gibbs.state import OVER_RELAXATION, State, Step, acceptance
from psychobayes.likelihood import Nodes, Support
from psychobayes.likelihood.quadrature.mixture import ClassStratum
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec import Layout


class ClassDraw(Step):
    """Continuous factors and missing values are integrated out, so `NodeDraw` must come next."""

    update = "categorical draw"
    why = "Bayes' theorem gives each person's chances"

    def __init__(
        self,
        layout: Layout,
        groups: list[tuple[Support, Array]],
        sample: Sample,
        equations: Equations,
        items: list[ItemTerms],
    ) -> None:
        description, codes = layout.description, sample.codes.copy()
        assert description.classes is not None
        self.block, self.equations, self.items = description.classes.name, equations, items
        for terms in items:  # these count at the sampled traits, not on a grid
            codes[:, terms.items.columns] = MISSING
        rest, self._point = replace(sample, codes=codes), Nodes(len(description.traits), 1.0, 0.1)
        self.strata = [ClassStratum(layout, support, rest, rows) for support, rows in groups]

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        for stratum in self.strata:
            support, chunks = stratum.support, stratum.posteriors(state.values, self._point)
            chances = np.concatenate([own for *_, own in chunks])[stratum.position]
            if self.items:
                chances = special.softmax(np.log(chances) + self._given_traits(state), axis=1)
            shares = support.cell_shares(state.values)
            cells = support.draw_cells(shares, draw_columns(chances, rng), rng)
            state.cells[stratum.rows] = cells
            state.members[stratum.rows] = support.positions[cells % len(support.positions)]
        state.persons_moved()
        return 1.0

    def _given_traits(self, state: State) -> Array:
        """persons x classes: the log density of the traits, and of the answers to their items."""
        equations, count = self.equations, len(state.cells)
        latents, logs = equations.system.latents, []
        for k in range(equations.count):
            theta = state.nodes[latents] - state.values[equations.paths[k, latents, -1], None]
            root = np.linalg.cholesky(state.values[equations.spread[k][np.ix_(latents, latents)]])
            own = -0.5 * (np.linalg.solve(root, theta) ** 2).sum(0) - np.log(np.diag(root)).sum()
            for terms in self.items:
                copies = terms.copies(np.full(count, k))
                cells = terms.logs(state.values, state.nodes, copies)
                own += np.bincount(terms.persons, cells, count)
            logs.append(own)
        return np.column_stack(logs)


class NodeDraw(Step):
    """Factor scores and missing values, together."""

    update = "normal draw"
    why = "given the parameters, they are jointly normal"

    def __init__(self, equations: Equations, unknown: Array) -> None:
        self.equations, system = equations, equations.system
        patterns, position = distinct_rows(unknown.T)
        self.patterns = [
            (np.flatnonzero(pattern), np.flatnonzero(position == n))
            for n, pattern in enumerate(patterns)
            if pattern.any()
        ]
        names = [system.nodes[node] for node in system.latents if unknown[node].any()]
        self.block = ", ".join(
            names + ["missing values"] * bool(unknown[: len(system.observe)].any())
        )

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        precisions = self.equations.precision(state.values)[0]
        for nodes, persons in self.patterns:
            for k, precision in enumerate(precisions):
                rows = persons[state.members[persons] == k] if len(precisions) > 1 else persons
                root = np.linalg.inv(np.linalg.cholesky(precision[nodes[:, None], nodes]))
                pull = root @ precision[nodes] @ state.nodes[:, rows]
                state.nodes[nodes[:, None], rows] += root.T @ (
                    rng.standard_normal(pull.shape) - pull
                )
        state.persons_moved()
        return 1.0


class _TraitStep(Step):
    def __init__(self, equations: Equations, node: int, items: list[ItemTerms]) -> None:
        self.equations, self.node, self.block = equations, node, equations.system.nodes[node]
        self.items = [terms for terms in items if node in terms.items.nodes]
        self.others = tuple(terms.key for terms in items if node not in terms.items.nodes)

    def prior(self, state: State) -> tuple[Array, Array]:
        """Each person's prior mean and precision, given their other traits."""
        rows = self.equations.precision(state.values)[0][:, self.node]
        pull, precision = rows @ state.nodes, rows[state.members, self.node]
        own = pull[state.members, np.arange(len(precision))] if len(rows) > 1 else pull[0]
        return state.nodes[self.node] - own / precision, precision


class TraitDraw(_TraitStep):
    update = "over-relaxed normal draw"
    why = "given the latent responses, each person's trait is normal"

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        mean, precision = self.prior(state)
        sums = np.column_stack([precision, precision * mean])
        for terms in self.items:
            assert isinstance(terms, OgiveTerms)
            terms.add_person_sums(state, sums)
        mean, sd = sums[:, 1] / sums[:, 0], np.sqrt((1 - OVER_RELAXATION**2) / sums[:, 0])
        mean += OVER_RELAXATION * (state.nodes[self.node] - mean)
        state.nodes[self.node] = mean + sd * rng.standard_normal(len(mean))
        state.persons_moved(self.others)
        return 1.0


class TraitWalk(_TraitStep):
    update = "random-walk Metropolis"
    why = "given the items, persons are independent, so each is accepted alone (Patz & Junker 1999)"
    tunable = True

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        old, (mean, precision) = state.nodes[self.node], self.prior(state)
        size = state.scales.setdefault(self.key, np.zeros(len(old)))
        new = old + (self.scale or np.exp(size)) * rng.standard_normal(len(old))
        ratio = 0.5 * precision * ((old - mean) ** 2 - (new - mean) ** 2)
        nodes = state.nodes.copy()
        nodes[self.node] = new
        parts = [terms.logs(state.values, nodes, terms.owners(state)) for terms in self.items]
        for terms, own in zip(self.items, parts):
            ratio += np.bincount(terms.persons, own - state.current(terms), len(old))
        chances = acceptance(ratio)
        accepted = rng.random(len(old)) < chances
        state.nodes[self.node] = np.where(accepted, new, old)
        for terms, own in zip(self.items, parts):
            state.parts[terms.key] = np.where(accepted[terms.persons], own, state.parts[terms.key])
        state.persons_moved((*self.others, *(terms.key for terms in self.items)))
        if state.tuning:
            state.scales[self.key] = state.adapt(size, chances, 0.44)
        return float(accepted.mean())
