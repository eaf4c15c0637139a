"""Omega (McDonald 1999; Green & Yang 2009), and the marginal reliability of scores."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import special, stats

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.evaluation.predictive.replicates import fitted_sample
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.simulation.observed_entries import Cells
from psychobayes.prediction.simulation.persons import Persons, Simulator
from psychobayes.spec import Description, Parameter, name_of

_DRAWS, _POINTS = 100, 1024


def scales(description: Description) -> dict[str, list[str]]:
    """Each factor's and trait's observed indicators, through any factors below it."""
    below: dict[str, list[str]] = {latent: [] for latent in description.latents}
    for row in description:
        if row.kind == "loading" and row.labels[0] not in description.items and _is_major(row):
            below[row.labels[1]].append(row.labels[0])
    for item in (item for item in description.items.values() if not (item.answered or item.unseen)):
        for node in (node for node in item.nodes if node in below):
            slope = description.find("loading", item.name, node, group=description.groups[0])
            below[node] += [item.name] * (slope is None or _is_major(slope))

    def observed(name: str) -> list[str]:
        return [x for own in below[name] for x in observed(own)] if name in below else [name]

    # A growth factor's loadings are all given, and a sum over occasions is no test score.
    growth = {
        x
        for x in below
        if (mean := description.find("mean", x, group=description.groups[0]))
        and mean.free
        and x not in description.traits
    }
    found = {
        x: list(dict.fromkeys(observed(x)))
        for x in below
        if x not in {*description.effects, *description.between, *growth}
    }
    return {name: own for name, own in found.items() if len(own) > 1}


def _is_major(row: Parameter) -> bool:
    """Whether a loading is neither 0 nor held near it by a small-variance prior."""
    terms = row.prior.terms if row.own_prior and row.prior else {}
    sd = terms.get("sigma")
    return row.value != 0 and not (
        terms.get("mu") == 0 and isinstance(sd, float) and sd < 0.3 * row.typical
    )


def omegas(scorer: Scorer) -> dict[str, Array]:
    """Of each scale's sum, with reversed indicators turned round.

    Omega is the share of its variance that the latent variables explain. Hierarchical omega, given
    where others have a part in it, is the share that its own explains.
    """
    description, found = scorer.layout.description, {}
    simulator, own = Simulator(scorer.layout, scorer.families), scales(description)
    if description.cluster or description.products or description.classes or simulator.reports:
        return {}
    shared = {name: _shared(description, name, own) for name in own}
    variables = [*description.items, *description.measures]
    for position, group in enumerate(description.groups if own else ()):
        trends = (trend for *_, trend in _parts(simulator, position, scorer.typical, shared))
        sums = [np.sign(x) * np.isin(variables, names) for x, names in zip(trends, own.values())]
        variances = [
            [
                [w @ part @ w for part in parts[:3]]
                for w, parts in zip(sums, _parts(simulator, position, values, shared))
            ]
            for values in scorer.spread(_DRAWS if description.items else 4 * _DRAWS)
        ]
        for name, (explained, single, whole) in zip(own, np.transpose(variances, (1, 2, 0))):
            found[name_of("omega", [name], group)] = explained / whole
            if shared[name]:
                found[name_of("omega_hierarchical", [name], group)] = single / whole
    return found


def _shared(description: Description, name: str, own: dict[str, list[str]]) -> bool:
    """Whether other latent variables have a part in this one's indicators."""
    nodes = {
        x for item in own[name] if item in description.items for x in description.items[item].nodes
    }
    effects = nodes & set(description.effects) - set(description.noise)
    return bool(effects) or any(
        set(own[name]) & set(x) for other, x in own.items() if other != name
    )


def _parts(
    simulator: Simulator, group: int, values: Array, latents: dict[str, bool]
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """For each latent variable, covariances of the items and measures: the part that all latent
    variables explain, the part that it does, and the whole; and their covariance with it."""
    description, system = simulator.description, simulator.systems[group]
    mean, covariance = system.overall(*system.matrices(values))
    count = len(system.observe)
    common = [system.place[x] for x in description.latents if x not in description.noise]
    if not description.items:  # a variable's own covariances span all that it explains
        whole, cross = covariance[:count, :count], covariance[:count, common]
        explained = (
            cross @ np.linalg.pinv(covariance[np.ix_(common, common)], hermitian=True) @ cross.T
        )
        for node in (system.place[name] for name in latents):
            trend = covariance[:count, node]
            yield explained, np.outer(trend, trend) / covariance[node, node], whole, trend
        return
    spreads, axes = np.linalg.eigh(covariance)
    root = axes[:, -(rank := (spreads > 1e-9 * spreads[-1]).sum()) :] * np.sqrt(spreads[-rank:])
    z, cells = _points(len(root)), _cells(len(description.items))
    first, second = root @ z[: 2 * rank : 2][::-1], root @ z[1 : 2 * rank : 2][::-1]

    def expected(nodes: Array) -> tuple[Array, Array]:
        persons = Persons(mean[:, None] + nodes, np.full(_POINTS, group), np.zeros(_POINTS, int))
        chances = simulator.chances(values, persons, cells, np.arange(len(cells.seen)))
        chances = chances.reshape(len(chances), *cells.seen.shape)
        points = np.arange(len(chances), dtype=np.float32)
        scores = np.tensordot(points, chances, 1)
        noise = (np.tensordot(points**2, chances, 1) - scores**2).mean(axis=1)
        scores = np.vstack([scores, nodes[:count]])
        return scores - scores.mean(axis=1, keepdims=True), np.append(noise, np.zeros(count))

    def given(nodes: list[int]) -> Array:
        """Two persons who share these nodes covary by as much as those explain (Sobol 2001)."""
        slopes = covariance[:, nodes] @ np.linalg.pinv(
            covariance[np.ix_(nodes, nodes)], hermitian=True
        )
        return scores @ expected(second + slopes @ (first - second)[nodes])[0].T / _POINTS

    scores, noise = expected(first)
    whole = scores @ scores.T / _POINTS
    explained = given(common) if description.noise or count else whole
    for name, shared in latents.items():
        node = system.place[name]
        single = given([node]) if shared else explained
        yield explained, single, whole + np.diag(noise), scores @ first[node]


@cache
def _cells(items: int) -> Cells:
    return Cells(np.ones((items, _POINTS), bool))


@cache
def _points(size: int) -> Array:
    """Twice that many rows of evenly spread normal values, with exact second moments."""
    z = special.ndtri(stats.qmc.Sobol(2 * size, rng=0).random(_POINTS)).T
    z -= z.mean(axis=1, keepdims=True)
    return np.linalg.solve(np.linalg.cholesky(z @ z.T / _POINTS), z)


def marginal_reliabilities(scorer: Scorer) -> dict[str, Array]:
    """The scores' variance, over that plus their mean squared SD (Green et al. 1984)."""
    description, found = scorer.layout.description, dict[str, list[float]]()
    if not description.latents:
        raise ModelError("This model has no traits or factors. For classes, use classification().")
    fitted_sample(scorer)
    assert scorer.sample is not None
    weights = scorer.sample.frequencies * ~description.dropped(scorer.sample)
    for scores in scorer.by_draw(scorer.sample, False):
        for name in (
            name
            for name in description.latents
            if name in scores and name not in description.effects
        ):
            between = np.cov(scores[name], aweights=weights, ddof=0)
            within = np.average(scores[f"{name}_sd"] ** 2, weights=weights)
            found.setdefault(name_of("marginal", [name]), []).append(between / (between + within))
    return {name: np.array(own) for name, own in found.items()}
