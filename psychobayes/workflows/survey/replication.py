"""Replication methods: their variance factors, and what given replicate weights reveal of them.

With d the ratio of a replicate weight to the full weight, less 1, every method satisfies
factor * (sum of d^2 over the replicates) = 1 for each person. That identifies the factor.
"""

import math

import numpy as np
from scipy import linalg

from psychobayes._util.arrays import Array
from psychobayes.errors import DataError

METHODS = ("jackknife", "half-jackknife", "jk2", "jk1", "brr", "fay")
# Of factor * sum of d^2. Adjustments for nonresponse within each replicate add to it.
_CONSISTENT_RANGE = (0.85, 1.3)
# Of a residual's norm, where a typical person's deviations have norm 1. A further sampling unit
# leaves at least sqrt(1 / 2), and an adjustment for nonresponse leaves less.
_RANK_TOLERANCE = 0.6


def compute_factor(method: str, replicate_count: int, fay: float) -> float:
    """The multiplier of the sum of squared deviations of the replicate estimates."""
    factors = {
        "jackknife": 0.5,
        "half-jackknife": 1.0,
        "jk2": 1.0,
        "jk1": (replicate_count - 1) / replicate_count,
        "brr": 1 / replicate_count,
        "fay": 1 / (replicate_count * (1 - fay) ** 2),
    }
    return factors[method]


def build_paired_multipliers(method: str, zone_count: int, fay: float) -> Array:
    """Replicates x units, where unit 2 * zone + half is one half of a zone."""
    if method in ("brr", "fay"):
        signs = linalg.hadamard(2 ** math.ceil(math.log2(zone_count + 1)))[:, 1 : zone_count + 1]
        if method == "fay":
            signs = (1 - fay) * signs
    elif method == "jackknife":
        signs = np.vstack([np.eye(zone_count), -np.eye(zone_count)])
    else:
        signs = np.eye(zone_count)
    return 1.0 + np.kron(signs, [-1, 1])


class ReplicateDeviations:
    """Each person's d in given replicates. Persons with nearly equal rows share a `unit`."""

    def __init__(self, weights: Array, replicates: list[Array]) -> None:
        positive = weights > 0
        deviations = np.zeros((len(replicates), len(weights)), np.float32)
        for row, replicate in zip(deviations, replicates):
            row[positive] = replicate[positive] / weights[positive] - 1
        squares = np.einsum("rp,rp->p", deviations, deviations, dtype=float)
        if not squares.max() > 1e-8:
            raise DataError(
                "The columns of replicates= equal weights=, so every SE would be 0. Give the "
                "replicate weights."
            )
        # Certainty units are never perturbed. In a triplet, one unit has 4 times the others' sum.
        perturbed = squares > 0.1 * np.quantile(squares[squares > 0], 0.95)
        capped = np.minimum(squares[perturbed], 4 * np.median(squares[perturbed]))
        self._sum_of_squares = float(capped.mean())
        self._all_dropped = bool((deviations.min(axis=0)[perturbed] < -0.999).mean() > 0.95)
        self._replicate_count = len(replicates)
        deviations /= math.sqrt(self._sum_of_squares)
        keys = np.zeros(len(weights))
        for row, multiplier in zip(deviations, np.random.default_rng(0).random(len(deviations))):
            keys += multiplier * np.round(50 * row).astype(float)
        _, representatives, self.units = np.unique(keys, return_index=True, return_inverse=True)
        self._patterns = deviations[:, representatives].astype(float)

    def check_method(self, method: str, fay: float) -> None:
        """Raise unless ``method`` gives the factor that the replicates imply."""
        if self._is_consistent(method, fay):
            return
        stated = f"method={method!r}"
        if method == "fay":
            stated += f" with fay={fay:g}"
        ratio = math.sqrt(compute_factor(method, self._replicate_count, fay) * self._sum_of_squares)
        raise DataError(
            f"The ratios of replicates= to weights= do not fit {stated}, which would make the SEs "
            f"{ratio:.2f} times as large as they should be. {self._suggest_method()} Check that "
            "replicates= names all the replicates. If the survey's documentation gives another "
            "factor, pass it as factor= in place of method=."
        )

    def count_degrees_of_freedom(self, units: Array) -> int:
        """The rank of these units' weights, less 1, disregarding small adjustments.

        That is the rank of their deviations; less 1 if those span a change of all weights by one
        factor, which has no effect on an estimate.
        """
        patterns = self._patterns[:, units]
        triangle = linalg.qr(patterns, mode="r", pivoting=True)[0]
        rank = int((np.abs(np.diag(triangle)) > _RANK_TOLERANCE).sum())
        if rank == 0:
            return 0
        coordinates = triangle[:rank].T
        constant = coordinates @ linalg.lstsq(coordinates, np.ones(len(units)))[0]
        return rank - int(constant.min() > 0.25)

    def _is_consistent(self, method: str, fay: float) -> bool:
        # The factors of JK1 and JK2 are close, but only JK1 drops every person once.
        if method in ("jk1", "jk2", "half-jackknife") and self._all_dropped != (method == "jk1"):
            return False
        product = compute_factor(method, self._replicate_count, fay) * self._sum_of_squares
        return _CONSISTENT_RANGE[0] < product < _CONSISTENT_RANGE[1]

    def _suggest_method(self) -> str:
        if self._is_consistent("jk2", 0):
            return "They fit method='jk2', also called 'half-jackknife'."
        for method in ("jk1", "jackknife", "brr"):
            if self._all_dropped and self._is_consistent(method, 0):
                return f"They fit method={method!r}."
        fay = 1 - math.sqrt(self._sum_of_squares / self._replicate_count)
        is_balanced = np.median(np.abs(self._patterns)) > 0.5 / math.sqrt(self._replicate_count)
        if is_balanced and 0 < fay < 1:
            return f"They fit method='fay' with fay={fay:.2g}."
        return f"They imply a factor of about {1 / self._sum_of_squares:.3g}."
