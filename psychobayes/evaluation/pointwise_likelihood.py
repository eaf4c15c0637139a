"""Each person's or cluster's log-likelihood, under any values of the parameters."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special, stats

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.evaluation.predictive.replicates import Replicator
from psychobayes.likelihood import Joint, Normal, grid_cost, integrator_for, obstacle
from psychobayes.likelihood.joint.latent_approximation import Whitening
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.simulation.persons import Persons

_WIDER = 1.1  # than the normal approximation, whose tails are too light
_REPEATS, _PAIRS = 8, 32  # of the importance sample


class Importance:
    """The marginal likelihood by importance sampling from each unit's normal approximation.

    A small rule, placed anew for each draw, gives how it changes with the parameters. Large random
    samples under a few draws give its level, and the `error` of the total.
    """

    def __init__(self, scorer: Scorer, sample: Sample) -> None:
        self.joint = joint = Joint(scorer.layout, scorer.families, sample)
        self.whitening, rng = Whitening.of(joint, scorer.typical, 6), np.random.default_rng(0)
        self._rules = [_rule(depth, rng) for depth in joint.depths]
        self._level: Array | float = 0.0
        gaps = []
        for values in scorer.spread(_REPEATS):
            whitening = self.whitening.refitted(values)
            gaps.append(
                self._integral(values, whitening, *self._random(rng))
                - self._by_rule(values, whitening)
            )
        self._level = special.logsumexp(gaps, axis=0) - math.log(_REPEATS)
        self.error = (
            max(np.var(gaps, axis=0, ddof=1).sum(), np.sum(gaps, axis=1).var(ddof=1)) ** 0.5
            / _REPEATS**0.5
        )

    def __call__(self, values: Array) -> Array:
        """By row; a cluster's stands in one of its rows."""
        found, whitening = np.zeros(self.joint.count), self.whitening.refitted(values)
        found[self.joint.order[self.joint.firsts]] = self._by_rule(values, whitening)
        return found

    def _by_rule(self, values: Array, whitening: Whitening) -> Array:
        return self._level + self._integral(values, whitening, *self._rules)

    def _random(self, rng: np.random.Generator) -> list[list[tuple[Array, Array]]]:
        joint, found = self.joint, []
        for depth, units in zip(joint.depths, (joint.count, len(joint.firsts))):
            pairs = _PAIRS if not all(joint.depths) else 8
            points = _WIDER * rng.standard_normal((pairs, depth, units))
            points = np.concatenate([points, -points]) if depth else points[:1]
            logs = -stats.norm.logpdf(points, 0, _WIDER).sum(axis=1) - math.log(len(points))
            found.append(list(zip(points, logs)))
        return found

    def _integral(self, values: Array, whitening: Whitening, inner: list, outer: list) -> Array:
        """Given its cluster's point, each person is summed out alone."""
        joint, (within, between), totals = self.joint, whitening.volumes, []
        u = np.empty(joint.size)
        for far, far_weight in outer:
            joint.split(u)[1][:], logs = far, []
            for near, weight in inner:
                joint.split(u)[0][:] = near
                logs.append(
                    joint.linearize(values, whitening.mean + whitening.colour(u))[0] + weight
                )
            totals.append(joint.by_unit(np.logaddexp.reduce(logs) + within) + far_weight)
        return np.logaddexp.reduce(totals) + between


def _rule(depth: int, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Points with a normal's first three moments, and their log weights on a flat measure."""
    if depth < 2:
        line, weights = special.roots_hermitenorm(3 if depth else 1)
        points = line[:, None][:, :depth]
    else:
        axes = np.linalg.qr(rng.standard_normal((depth, depth)))[0]
        points = math.sqrt(depth + 2) * np.vstack([axes, -axes, np.zeros(depth)])
        weights = np.append(np.full(2 * depth, 0.5), 2)
    logs = np.log(weights / weights.sum()) - stats.norm.logpdf(points).sum(axis=1)
    return list(zip(points[..., None], logs))


def is_summed(scorer: Scorer, sample: Sample) -> bool:
    """Whether an integrator gives the marginal likelihood, and in reasonable time."""
    layout = scorer.layout
    if obstacle(layout.description):
        return False
    return (
        not layout.description.traits
        or grid_cost(layout, scorer.families, sample, scorer.typical) <= 1
    )


def marginal(scorer: Scorer, sample: Sample, summed: bool) -> Callable[[Array], Array]:
    """values -> the log-likelihood of one person of each row; a cluster's is in one of its rows."""
    if not summed:
        return Importance(scorer, sample)
    integrator = integrator_for(scorer.layout, scorer.families, sample, scorer.typical)
    if isinstance(integrator, Normal) and not integrator.nested and not np.ptp(sample.groups):
        return integrator.person_densities
    return integrator.refined(scorer.spread(4), margin=3).log_likelihoods


def conditional(scorer: Scorer, sample: Sample, draws: Array) -> Iterator[Array]:
    """Each person's log-likelihood given a draw of their latents; last, given the means."""
    source = Replicator(Scorer(scorer.layout, scorer.families, scorer.draws, sample))
    description, system = source.description, source.simulator.systems[0]
    count = len(system.observe)
    linked = (scorer.layout.constants[system.spread_slots[:count, count:]] != 0).any()
    if linked or source.simulator.reports or not (description.latents or description.classes):
        raise ModelError(
            "Conditional criteria need latent variables given which the answers are independent, "
            "and that covary with no column. Leave out conditional=."
        )
    total: Array | float = 0.0
    for values, persons in zip(draws, source.own_persons(draws, np.random.default_rng(0))):
        total = total + persons.nodes
        yield _given(source, values, persons)
    plugged = _given(source, scorer.typical, persons._replace(nodes=np.asarray(total) / len(draws)))
    yield plugged * (np.nan if description.classes else 1)  # a class has no mean


def _given(source: Replicator, values: Array, persons: Persons) -> Array:
    sample, data = source.sample, source.given(source.observed, values, persons)
    assert data.chances is not None
    chances = data.chances[data.codes, np.arange(len(data.codes))]
    found = data.cells.by_person(np.log(chances.astype(float) + 1e-300))
    for group, system in enumerate(source.simulator.systems):
        own = np.setdiff1d(np.arange(len(system.observe)), system.covariates)
        rows, (paths, spread) = np.flatnonzero(persons.members == group), system.matrices(values)
        nodes = np.nan_to_num(persons.nodes[:, rows])
        residuals = nodes[own] - paths[own] @ nodes
        seen = ~np.isnan(sample.values[np.ix_(rows, own)])
        firsts = np.isin(
            np.arange(len(rows)), np.unique(sample.clusters[rows], return_index=True)[1]
        )
        patterns, position = distinct_rows(seen & (firsts[:, None] | ~system.between[own]))
        for n, pattern in ((n, pattern) for n, pattern in enumerate(patterns) if pattern.any()):
            normal = stats.multivariate_normal(cov=spread[np.ix_(own[pattern], own[pattern])])
            found[rows[position == n]] += normal.logpdf(residuals[pattern][:, position == n].T)
    return found
