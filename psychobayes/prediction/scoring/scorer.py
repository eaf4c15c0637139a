"""Scores and plausible values as frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import in_threads
from psychobayes.data import Sample, as_responses
from psychobayes.errors import DataError, ModelError
from psychobayes.likelihood import (
    Grid,
    Nodes,
    Population,
    Support,
    is_simple,
    populations,
    supports,
)
from psychobayes.likelihood.quadrature.group_likelihood import Stratum
from psychobayes.likelihood.quadrature.rule import MAX_DIMENSIONS, MAX_NODES, posterior_sd
from psychobayes.prediction.scoring import point_estimates, posterior
from psychobayes.prediction.scoring.classes import ClassScorer
from psychobayes.prediction.scoring.expectation_propagation import CHUNK, ManyTraits
from psychobayes.prediction.scoring.joint import JointScorer
from psychobayes.prediction.scoring.linear import LinearScorer, pooled_moments
from psychobayes.prediction.scoring.person_blocks import in_blocks
from psychobayes.spec import Layout
from psychobayes.spec.added_terms import AddedTerms
from psychobayes.spec.discrete_latents import level_column
from psychobayes.spec.families import Families

METHODS = ("eap", "map", "ml", "wle")
_CLASSIFICATION_DRAWS = 400


def _scored(target: tuple[Scorer, str, bool], block: Sample, number: int) -> pd.DataFrame:
    return target[0].without_persons().scores_of(block, *target[1:])


class Scorer:
    """Scores persons under draws of the parameters, as chains x draws x values."""

    added_terms = AddedTerms()  # of the density that the draws were sampled from
    splits_persons = True  # whether persons can be scored in separate blocks

    def __init__(
        self,
        layout: Layout,
        families: Families,
        draws: Array,
        sample: Sample | None,
        points: int = 1024,
    ) -> None:
        self.points = points  # of an importance sample
        self.layout, self.families, self.draws, self.sample = layout, families, draws, sample

    def check_no_added_terms(self, call: str) -> None:
        """Raise if ``call``, which evaluates the description alone, would omit added terms."""
        if self.added_terms:
            raise ModelError(
                f"{call} cannot account for {self.added_terms}. Compute it from the trace with "
                "PyMC and ArviZ, or call it on fit.drop_added_terms() to ignore those terms."
            )

    def without_persons(self) -> Scorer:
        """It shares no cache with this one, so that each thread can have its own."""
        return Scorer(self.layout, self.families, self.draws, None, self.points)

    @cached_property
    def populations(self) -> list[Population]:
        return populations(self.layout, self.families)

    @cached_property
    def supports(self) -> list[Support]:
        return supports(self.layout, self.families)

    def nodes(self) -> Nodes:
        return self._nodes(self.populations, self.spread(12))

    def of_classes(self, sample: Sample, conditioned: bool) -> ClassScorer:
        nodes = self._nodes(self.supports[0].populations, self.spread(12))
        return ClassScorer(self.layout, self.families, self.supports, sample, nodes, conditioned)

    def compute_cell_expectations(
        self, sample: Sample, functions: Array | sparse.csr_array, conditioned: bool
    ) -> Array:
        """Persons x outputs: the posterior means of a matrix of cells x outputs."""
        draws = self.spread(min(_CLASSIFICATION_DRAWS, np.prod(self.draws.shape[:2])))
        return self.of_classes(sample, conditioned).expectations(draws, functions)

    @cached_property
    def centre(self) -> Array:
        """The values that the populations use, averaged over the draws."""
        with np.errstate(invalid="ignore"):
            return self.draws.mean(axis=(0, 1))

    @cached_property
    def typical(self) -> Array:
        """The values that follow from the means of the free parameters."""
        return self.layout.complete(self.centre[: len(self.layout.free)])

    def spread(self, count: int) -> Array:
        """Draws in an order whose every beginning spans the chains, and their lengths."""
        return self.draws[self.select_draw_indices(count)]

    def select_draw_indices(self, count: int) -> tuple[Array, Array]:
        """The chain and draw indices of `spread`."""
        chains, length, _ = self.draws.shape
        turns = np.arange(count)
        stride = max(1, round(0.382 * length))  # the golden section leaves no large gap
        while np.gcd(stride, length) > 1:
            stride += 1
        return turns % chains, (length - 1 - turns // chains * stride) % length

    def scores(
        self,
        data: Any,
        method: str,
        conditioned: bool,
        cores: int | None = None,
        client: Any = None,
    ) -> pd.DataFrame:
        if method not in METHODS:
            raise ModelError(f"There is no scoring method {method!r}. Use one of {METHODS}.")
        target, sample = (self.without_persons(), method, conditioned), self.read(data, conditioned)
        return pd.concat(own for _, own in in_blocks(_scored, target, cores, client, sample))

    def scores_of(self, sample: Sample, method: str, conditioned: bool) -> pd.DataFrame:
        description = self.layout.description
        values = self.centre[None]
        if method == "eap":
            most = 1000 if len(description.latents) == 1 or not description.items else 200
            most = min(most, max(100, 4_000_000 // (1 + len(description.measures)) ** 2))
            values = self.spread(min(most, np.prod(self.draws.shape[:2])))
        score, names = self._discrete if description.items else self._linear, description.latents
        if description.classes:
            score, names = self._mixed, names or list(description.classes.points)
        elif method in ("ml", "wle") and self._by_own_items:
            names = description.traits
        elif self._jointly:
            score = self._joint
        # A cluster's effect has no place in a score that ignores the cluster.
        clusters = set(description.effects) & set(description.between) if not conditioned else ()
        columns: dict[str, Array] = {}
        for latent, own in zip(names, score(sample, values, method, conditioned).swapaxes(0, 1)):
            if latent not in (*description.noise, *clusters):
                columns |= {latent: own[0], f"{latent}_sd": own[1]}
            if method == "ml" and description.items:
                columns[f"{latent}_extreme"] = own[2] > 0
        return pd.DataFrame(columns, index=sample.index)

    def drawn(self, sample: Sample, values: Array, rng: np.random.Generator) -> dict[str, Any]:
        """Each latent variable of each person, once under each draw of the parameters."""
        description, n = self.layout.description, len(values)
        latents, classes, columns = description.latents, description.classes, {}
        if classes:
            cells, found = self.of_classes(sample, True).draws(values, rng)
            for name in classes.skills:
                levels = self.supports[0].cells[name][cells]
                columns[name] = [level_column(classes, classes.variables[name], x) for x in levels]
        elif self._jointly or (description.structured and np.isnan(sample.values).any()):
            found = JointScorer(self.layout, self.families, sample, values, "own").draws(rng)
        elif self._beyond_a_grid:
            found = np.empty((len(latents), n, len(sample)))
            for rows, traits in self._many(self.populations, sample, self.spread(12)):
                found[..., rows] = traits.draws(values, rng)
        elif description.items:
            nodes, draws = self.nodes(), posterior.draws
            if nodes.dimensions == 1:
                nodes, draws = replace(nodes, spacing=nodes.spacing * 5 / 8), posterior.on_a_line
            strata = Grid.of_traits(self.populations, sample, nodes).strata
            found = np.empty((len(latents), n, len(sample)))
            for stratum, own in zip(strata, rng.spawn(len(strata))):
                found[..., stratum.rows] = draws(stratum, nodes, values, own)
        else:
            found = LinearScorer(self.layout, sample, values, "own").draws(rng)
        return {x: own for x, own in zip(latents, found) if x not in description.noise} | columns

    def by_draw(self, sample: Sample, conditioned: bool) -> Iterator[pd.DataFrame]:
        """The EAP scores under single draws of the parameters."""
        description = self.layout.description
        if self.on_a_line:
            grid, draws = self.line(sample, 100, conditioned)
            for values in draws:
                found = np.empty((len(sample), 2))
                for stratum in grid.strata:
                    own = posterior.moments(stratum, grid.nodes, values[None])
                    found[stratum.rows] = own[:, 0, stratum.position].T
                yield pd.DataFrame(
                    found, sample.index, [*description.traits, f"{description.traits[0]}_sd"]
                )
            return
        plain = not (description.structured or description.classes or description.traits[1:])
        # Scores that depend on a cluster are sampled, and need more points than weighted ones do.
        count, points = (20, 256) if description.cluster else (100 if plain else 40, 32)

        def scores(values: Array) -> pd.DataFrame:
            single = Scorer(self.layout, self.families, values[None, None], None, points)
            return single.scores_of(sample, "eap", conditioned)

        yield from in_threads(scores, zip(self.spread(count)), len(sample) > 2000)

    @property
    def on_a_line(self) -> bool:
        """Whether one trait explains the items, and nothing explains it."""
        return is_simple(self.layout.description) and len(self.layout.description.latents) == 1

    def line(
        self, sample: Sample, count: int, conditioned: bool, finer: int = 1
    ) -> tuple[Grid[Stratum], Array]:
        """A grid for the one trait, and some draws as it takes them."""
        populations, draws = self.scoring_populations(self.spread(count), conditioned)
        nodes = self._nodes(populations, draws[:12])
        return Grid.of_traits(
            populations, sample, replace(nodes, spacing=nodes.spacing / finer)
        ), draws

    def mastery(self, data: Any) -> pd.DataFrame:
        description = self.layout.description
        rows = [
            r for r in description if r.kind == "family_mean" and r.labels[0] != "discrimination"
        ]
        if not rows or description.groups[1:] or not self.on_a_line:
            raise ModelError(
                "mastery() needs one trait, no groups or predictors, and items nested as in "
                "pb.Regression('difficulty ~ (1 | standard) + (1 | item)'). For skills, use "
                "classify()."
            )
        sample = self.read(data, False)
        probabilities = self.compute_mastery(sample, self.layout.index([row.name for row in rows]))
        names = [f"{row.labels[1]}={row.labels[2]}" for row in rows]
        return pd.DataFrame(probabilities, sample.index, names)

    def compute_mastery(self, sample: Sample, cut_indices: Array) -> Array:
        """Persons x cuts: P(theta > cut), where each cut is the parameter at that index."""
        draw_count = min(400, np.prod(self.draws.shape[:2]))
        grid, draws = self.line(sample, draw_count, False, posterior.FINER)
        (stratum,) = grid.strata
        return posterior.above(stratum, grid.nodes, draws, draws[:, cut_indices])[stratum.position]

    def _mixed(self, sample: Sample, values: Array, method: str, conditioned: bool) -> Array:
        description, scorer = self.layout.description, self.of_classes(sample, conditioned)
        if not description.latents and not scorer.classes.points:
            raise ModelError("This model's latent variables are discrete. Use classify().")
        if method != "eap":
            raise ModelError(f"A model with classes has no {method!r} scores. Use 'eap'.")
        if description.latents:
            return scorer.moments(values[:200])
        cells = self.supports[0].cells
        theta = np.array([np.take(x, cells[name]) for name, x in scorer.classes.points.items()])
        mean, square = np.split(scorer.expectations(values[:200], np.r_[theta, theta**2].T).T, 2)
        return np.stack([mean, np.sqrt(square - mean**2)])

    def scoring_populations(
        self, values: Array, conditioned: bool
    ) -> tuple[list[Population], Array]:
        """Unless ``conditioned``, they have the pooled distribution, which ends the values."""
        populations = self.populations
        if conditioned or not (populations[1:] or populations[0].system):
            return populations, values
        size, d = values.shape[1], populations[0].dimensions
        slots = size + np.arange(d), size + d + np.arange(d * d).reshape(d, d)
        return [own.with_distribution(*slots) for own in populations], self._with_pooled(values)

    def _discrete(self, sample: Sample, values: Array, method: str, conditioned: bool) -> Array:
        own_prior = conditioned and method in ("eap", "map")
        populations, values = self.scoring_populations(values, own_prior)
        probes = self.scoring_populations(self.spread(12), own_prior)[1]
        found = np.empty((3, populations[0].dimensions, len(sample)))
        if method == "map" and (self._beyond_a_grid or populations[0].system):
            raise ModelError(
                "This model has no such 'map' scores, which need a grid and one prior. Use 'eap'."
            )
        if method == "eap" and self._beyond_a_grid:
            for rows, traits in self._many(populations, sample, probes):
                found[:2, :, rows] = traits.moments(values[:100])
            return found
        nodes = self._nodes(populations if method in ("eap", "map") else [], probes)
        grid = Grid.of_traits(populations, sample, nodes)
        for stratum in grid.strata:
            if method == "eap":
                own = posterior.moments(stratum, grid.nodes, values)
            elif method == "map":
                own = point_estimates.posterior_modes(stratum, grid.nodes, values[0])
            else:
                own = point_estimates.likelihood_estimates(
                    stratum, values[0], weighted=method == "wle"
                )
            found[: len(own), :, stratum.rows] = own[..., stratum.position]
        return found

    @cached_property
    def _by_own_items(self) -> bool:
        """Whether each trait has items of its own, which depend on nothing else."""
        description = self.layout.description
        items = description.items.values()
        alone = all(
            item.nodes == [item.latent] and item.latent in description.latents for item in items
        )
        return bool(alone and items and not description.linear)

    @cached_property
    def _jointly(self) -> bool:
        description = self.layout.description
        if not description.structured:
            return bool(description.items) and not self._by_own_items
        given = all(measure.exogenous for measure in description.measures.values())
        regressed = self._by_own_items and given and description.latents == description.traits
        return not regressed or bool(description.products) or len(description.latents) > 1

    def _joint(self, sample: Sample, values: Array, method: str, conditioned: bool) -> Array:
        if method != "eap":
            raise ModelError(f"This model has no {method!r} scores. Use 'eap'.")
        prior = "own" if conditioned else "pooled"
        return JointScorer(
            self.layout, self.families, sample, values[:32], prior, self.points
        ).moments()

    @cached_property
    def _beyond_a_grid(self) -> bool:
        if len(self.layout.description.traits) not in range(2, MAX_DIMENSIONS + 1):
            return len(self.layout.description.traits) > MAX_DIMENSIONS
        try:
            self._nodes(self.populations, self.spread(12))
        except ModelError:
            return True
        return False

    def _many(
        self, populations: list[Population], sample: Sample, probes: Array
    ) -> Iterator[tuple[Array, ManyTraits]]:
        """Chunks of each group's rows."""
        nodes = [
            self._nodes([population.of_trait(n) for population in populations], probes)
            for n in range(populations[0].dimensions)
        ]
        for group, population in enumerate(populations):
            members = np.flatnonzero(sample.groups == group)
            for rows in (members[n : n + CHUNK] for n in range(0, len(members), CHUNK)):
                yield rows, ManyTraits(population, sample.codes[rows], nodes)

    def _linear(self, sample: Sample, values: Array, method: str, conditioned: bool) -> Array:
        if method in ("eap", "map"):
            return LinearScorer(
                self.layout, sample, values, "own" if conditioned else "pooled"
            ).moments()
        if self.layout.description.cluster is not None:
            raise ModelError(f"A two-level model has no {method!r} scores. Use 'eap'.")
        found = LinearScorer(self.layout, sample, values, "flat").moments()
        variances = np.diag(pooled_moments(self.layout, values)[1][0])
        return np.where(found[1] ** 2 > 1e4 * variances[:, None], np.nan, found)  # no indicators

    def _with_pooled(self, values: Array) -> Array:
        mean, covariance = pooled_moments(self.layout, values)
        own = [self.layout.description.latents.index(x) for x in self.layout.description.traits]
        return np.column_stack(
            [values, mean[:, own], covariance[:, *np.ix_(own, own)].reshape(len(values), -1)]
        )

    @staticmethod
    def _nodes(populations: list[Population], probes: Array) -> Nodes:
        """A grid that depends on the parameters alone, so that no score depends on the batch."""
        if not populations:
            return Nodes(0, 1.0, 1.0)
        dimensions = populations[0].dimensions
        distinct = {values.tobytes(): values for values in probes}.values()
        sd = min(posterior_sd(own, values) for own in populations for values in distinct)
        ratio, widest, radius = {1: (0.8, 0.25, 8.0), 2: (1.0, 0.4, 7.0)}.get(
            dimensions, (1.25, 0.6, 6.0)
        )
        finest = 2 * radius / MAX_NODES ** (1 / dimensions) * (0.81 if dimensions == 3 else 1)
        return Nodes(dimensions, max(min(ratio * sd, widest), min(finest, 1.5 * sd)), radius)

    def read(self, data: Any, conditioned: bool) -> Sample:
        description = self.layout.description
        if not description.latents and description.classes is None:
            raise ModelError("This model has no latent variables, so there is nothing to score.")
        if data is None and self.sample is None:
            raise DataError("This fit was saved without its persons. Pass the responses as data=.")
        if data is None and self.sample is not None:
            return self.sample
        responses = as_responses(data, description.reading)
        sample = description.encode(responses, partial=True)
        for name, measure in description.measures.items() if conditioned else ():
            for part in (
                measure.parts if measure.exogenous and name not in description.predicting else ()
            ):
                responses.column(part.column)
        if description.cluster and (
            conditioned or set(description.between) - {*description.effects}
        ):
            responses.column(description.cluster)
        if description.grouping is not None and (sample.groups < 0).any():
            observed = description.items.keys() | description.measures.keys()
            common = (None, *description.class_labels)
            rows = (r for r in description if r.group not in common and r.value is None)
            own = any(row.labels[0] in observed for row in rows)
            if conditioned or own:
                why = "Their parameters" if own else "Conditioned values"
                raise DataError(
                    f"{why} depend on the group: add the column {description.grouping.column!r}."
                )
            sample.groups[:] = 0
        return sample
