"""Discrepancies of the moments of any variables."""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.evaluation.predictive.discrepancy import Discrepancy
from psychobayes.evaluation.predictive.replicates import Data, Replicator
from psychobayes.likelihood.gaussian.moments import group_moments
from psychobayes.prediction.simulation.observed_entries import sums_by


class Correlation(Discrepancy):
    """Of two variables' scores."""

    of, needs, two_sided = "pair", "variables", True

    def __call__(self, data: Data) -> Array:
        given = np.array(
            [self.source.description.measures[x].exogenous for x in self.source.measures], bool
        )
        given = np.append(np.zeros(self.count, bool), given)
        if "correlations" not in data.shared:
            cells = data.variables
            data.shared["correlations"] = cells.correlations(
                cells.pair_sums(cells.centred(data.scores))
            )
        return np.where(given & given[:, None], np.nan, data.shared["correlations"])[self.pairs]


class SRMR(Correlation):
    """The root mean square of the correlations less their expectations (Maydeu-Olivares 2013)."""

    of, two_sided = "total", False

    def table(self, data: Data) -> Array:
        return super().__call__(data)

    def __call__(self, data: Data) -> Array:
        return np.sqrt(np.nanmean((self.table(data) - self.expected) ** 2, keepdims=True))


class ChiSquare(Discrepancy):
    """Twice the log-likelihood ratio of free moments to the model's (Scheines et al. 1999)."""

    needs, drawn = "normal", True
    comparison = "observed"  # a likelihood ratio is asymptotically pivotal under MAR

    def __init__(self, source: Replicator) -> None:
        super().__init__(source)
        self.groups = group_moments(source.layout, source.sample)

    def parts(self, data: Data) -> list[tuple]:
        """By group: the implied moments, `completed` under them, and the unrestricted ones."""
        if "parts" not in vars(data):
            assert data.values is not None
            if "saturated" not in data.shared:
                typical = self.source.scorer.typical
                tables = [(g, g.data(data.x)) for g in self.groups]
                data.shared["saturated"] = [
                    (x, g.saturated(x, *g.implied(typical))) for g, x in tables
                ]
            vars(data)["parts"] = [
                (implied := g.implied(data.values), g.completed(x, *implied), free)
                for g, (x, free) in zip(self.groups, data.shared["saturated"])
            ]
        return vars(data)["parts"]

    def __call__(self, data: Data) -> Array:
        return np.array([2 * sum(free[2] - own[2] for _, own, free in self.parts(data))])


class NormalSRMR(ChiSquare):
    """The standardized root mean square residual of the means and covariances (Bentler 1995)."""

    comparison = "completed"

    def __call__(self, data: Data) -> Array:
        found = []
        for (mean, covariance), _, (free_mean, free, _) in self.parts(data):
            sd = np.sqrt(np.diag(free))
            gaps = ((free - covariance) / np.outer(sd, sd))[np.tril_indices(len(sd))]
            found.append(np.sqrt(np.mean(np.append(gaps, (free_mean - mean) / sd) ** 2)))
        return np.average(found, weights=[g.weights.sum() for g in self.groups], keepdims=True)


class Distance(ChiSquare):
    """A person's squared Mahalanobis distance, given the covariates, on a normal scale."""

    of = "person"
    comparison = "completed"

    def __call__(self, data: Data) -> Array:
        found = np.empty(len(data.x))
        for group, ((_, covariance), (residuals, distances, *_), _) in zip(
            self.groups, self.parts(data)
        ):
            given = np.flatnonzero(np.isin(group.columns, group.system.covariates))
            x = residuals[:, given]
            distances = distances - (x @ np.linalg.inv(covariance[np.ix_(given, given)]) * x).sum(
                axis=1
            )
            count = (~group.gaps).sum(axis=1) - len(given)
            count = np.where(count > 0, count, np.nan)
            found[group.rows] = (np.cbrt(distances / count) - 1 + 2 / (9 * count)) * np.sqrt(
                4.5 * count
            )
        return found


class Mean(Discrepancy):
    """Of each variable; an item's is of its points."""

    of, needs, two_sided = "variable", "variables", True

    def __call__(self, data: Data) -> Array:
        return np.where(modelled(self.source)[0], self.moments(data)[0], np.nan)

    def moments(self, data: Data) -> tuple[Array, Array]:
        measures = (self.source.description.measures[name] for name in self.source.measures)
        centre, unit = np.array([*[(0, 1)] * self.count, *((m.mean, m.sd) for m in measures)]).T
        mean = data.variables.means(data.scores)
        variance = data.variables.means(data.variables.centred(data.scores) ** 2)
        return centre + unit * mean, unit * np.sqrt(variance)


class SD(Mean):
    """Of each variable."""

    def __call__(self, data: Data) -> Array:
        return np.where(modelled(self.source)[0], self.moments(data)[1], np.nan)


class Skewness(Discrepancy):
    """Of each continuous variable."""

    of, needs, two_sided, power = "variable", "measures", True, 3

    def __call__(self, data: Data) -> Array:
        cells, x = data.variables, data.variables.centred(data.scores)
        variance = np.maximum(cells.means(x * x), 1e-12)
        found = cells.means(x * x * x ** (self.power - 2)) / variance ** (self.power / 2)
        return np.where(modelled(self.source)[1], found, np.nan)


class Kurtosis(Skewness):
    """Of each continuous variable."""

    power = 4


class Clustering(Discrepancy):
    """The share of a variable's sum of squares that lies between clusters."""

    of, needs, two_sided = "variable", "clusters", True

    def __call__(self, data: Data) -> Array:
        cells, x = data.variables, data.variables.centred(data.scores)
        keys = self.source.sample.clusters[cells.persons]
        count = self.source.sample.clusters.max() + 1
        keys, size = keys + count * cells.variables, count * len(cells.seen)
        sums, sizes = (sums_by(keys, own, size) for own in (x * cells.weights, cells.weights))
        between = (sums**2 / np.maximum(sizes, 1e-9)).reshape(-1, count).sum(axis=1)
        found = between / np.maximum(cells.by_variable(x * x), 1e-9)
        return np.where(modelled(self.source)[0], found, np.nan)


def modelled(source: Replicator) -> tuple[Array, Array]:
    """Which variables the model explains; and which of those are continuous."""
    explained = [not source.description.measures[name].exogenous for name in source.measures]
    return np.array([True] * len(source.items) + explained), np.array(
        [False] * len(source.items) + explained
    )
