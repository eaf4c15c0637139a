"""`Survey`: sampling weights, and replicates of them."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import Responses
from psychobayes.data.cell_values import tidy
from psychobayes.data.variables import check_missing_codes, cluster_codes
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.workflows.survey.replication import (
    METHODS,
    ReplicateDeviations,
    build_paired_multipliers,
    compute_factor,
)

_GROUPS = 100  # of persons who are independent


class Survey:
    """How the persons were sampled: var(t) = factor * sum over replicates of (t_r - t)^2.

    The methods are those of Wolter (2007), and of Judkins (1990) for Fay's. Give ``zone`` and
    ``half``, or ``replicates``, or ``cluster``. With none, the persons are independent, and 100
    random groups of them are left out in turn.

    Parameters
    ----------
    frame
        One row a person, with the design's columns and any to pool by.
    weights
        The column of total weights.
    zone, half
        The columns of variance strata, and of the two parts of each.
    method
        With zones, ``"jackknife"`` doubles each half in turn, as TIMSS does from 2015, and is the
        default. ``"jk2"``, or ``"half-jackknife"``, doubles only the half with the higher code.
        ``"brr"`` is balanced repeated replication, and ``"fay"`` its variant in PISA. ``"jk1"``
        leaves out one cluster at a time. With ``replicates``, it says how they were made, and is
        checked against their ratios to ``weights``.
    replicates
        The columns of given replicate weights. They need ``method`` or ``factor``.
    factor
        The variance factor of given replicates that follow no ``method``. It is not checked.
    cluster
        The column of primary sampling units, each of which is left out in turn.
    fay
        The share of its weight that the lighter half keeps.
    person, missing
        As in `Responses`. The ids must be those of the plausible values.

    Examples
    --------
    >>> frame = pd.DataFrame({"w": [1, 2, 2, 1], "zone": [1, 1, 2, 2], "half": [0, 1, 0, 1]})
    >>> Survey(frame, "w", zone="zone", half="half")
    <Survey: 4 persons, 4 replicates, 2 degrees of freedom>
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        weights: Hashable | None = None,
        *,
        zone: Hashable | None = None,
        half: Hashable | None = None,
        method: str | None = None,
        replicates: Iterable[Hashable] | None = None,
        cluster: Hashable | None = None,
        fay: float = 0.5,
        factor: float | None = None,
        person: Hashable | None = None,
        missing: Any = None,
    ) -> None:
        if not isinstance(missing, dict | None):
            raise ModelError("missing= takes a dict from columns to their codes for no answer.")
        self.data = data = Responses(frame, person, missing or (), weights=weights)
        self.weights = data.amounts(data.reading.weights)
        if isinstance(method, str):
            method = method.casefold()
        if method not in (None, *METHODS):
            raise ModelError(f"method= is one of {METHODS}, not {method!r}.")
        if not 0 <= fay < 1:
            raise ModelError(f"fay= is at least 0 and below 1, not {fay!r}.")
        designs = [own is not None for own in (zone, replicates, cluster)]
        if sum(designs) > 1 or (zone is None) != (half is None):
            raise ModelError("Give zone= with half=, or replicates=, or cluster=.")
        if factor is not None and replicates is None:
            raise ModelError(f"factor={factor!r} is for replicates=. Leave it out.")
        if method == "jk1" and replicates is None and cluster is None:
            raise ModelError("method='jk1' is for cluster= or replicates=. Give one of them.")
        if method not in (None, "jk1") and replicates is None and zone is None:
            raise ModelError(
                f"method= is for zone= or replicates= when it is {method!r}. With cluster=, it "
                "can only be 'jk1'."
            )
        self.clustered = any(designs)
        self._given: list[Array] = []
        self._multipliers: Array = np.empty((0, 0))  # replicates x units
        self._deviations: ReplicateDeviations | None = None
        self._paired = zone is not None
        if replicates is not None:
            self._read(list(map(tidy, replicates)), method, fay, factor)
        elif zone is not None:
            self._pair(tidy(zone), tidy(half), method or METHODS[0], fay)
        else:
            self._leave_out(None if cluster is None else tidy(cluster))
        self.freedom = self.count_degrees_of_freedom(np.flatnonzero(self.weights > 0))

    def replicates(self) -> Iterator[Array]:
        """Each replicate's weights, in the order of the frame."""
        yield from self._given
        for multipliers in self._multipliers:
            yield self.weights * multipliers[self._units]

    def count_degrees_of_freedom(self, rows: Array) -> int:
        """The degrees of freedom of a domain: the rank of its persons' weights, less 1.

        That is the number of its clusters less 1, or the number of its zones. It is 1 less if the
        domain has both halves of no zone. ``rows`` are positions in the frame.

        >>> frame = pd.DataFrame({"school": [1, 1, 2, 3, 4]})
        >>> Survey(frame, cluster="school").count_degrees_of_freedom(np.array([0, 1, 2]))
        1
        """
        units = np.unique(self._units[rows])
        if self._deviations is not None:
            return self._deviations.count_degrees_of_freedom(units)
        if self._paired:
            return min(len(np.unique(units // 2)), len(units) - 1)
        return len(units) - 1

    def numbers(self, name: str) -> Array:
        """A column, with NaN for no answer. A code for that which was not named is refused."""
        x = self.data.numbers(name, self.data.missing.get(name, ()))
        if np.isfinite(x).any():
            mend = (
                "If that means no answer, name it in Survey's missing=. If not, rescale the column."
            )
            check_missing_codes(name, x[np.isfinite(x)], False, mend)
        return x

    def __repr__(self) -> str:
        count = len(self._given) + len(self._multipliers)
        return (
            f"<Survey: {len(self.data):,} persons, {count} replicates, "
            f"{self.freedom:g} degrees of freedom>"
        )

    def _read(self, names: list[str], method: str | None, fay: float, factor: float | None) -> None:
        if (method is None) == (factor is None) or (factor is not None and not factor > 0):
            raise ModelError(
                f"With replicates=, give a method= of {METHODS}, or else a positive factor= for "
                "the sum of squares. PISA's are method='fay'."
            )
        if len(set(names)) < max(len(names), 2) or self.data.reading.weights in names:
            raise ModelError("replicates= takes two or more different columns, without weights=.")
        self._given = [self.data.amounts(name) for name in names]
        for name, own in zip(names, self._given):
            if not 0.5 < own.sum() / self.weights.sum() < 2:
                raise DataError(
                    f"The replicate {name!r} sums to {own.sum():.4g}, and the weights to "
                    f"{self.weights.sum():.4g}. Give weights=, and replicates that include them."
                )
        self._deviations = ReplicateDeviations(self.weights, self._given)
        self._units = self._deviations.units
        if method is not None:
            self._deviations.check_method(method, fay)
        self.factor = factor or compute_factor(str(method), len(names), fay)

    def _pair(self, zone: str, half: str, method: str, fay: float) -> None:
        zones, halves = cluster_codes(self.data, zone), self.data.numbers(half)
        codes = np.unique(halves)
        if len(codes) != 2 or np.isnan(codes).any():
            raise DataError(
                f"Column {half!r} holds {listing(codes)}. It needs two codes, such as 0 and 1, "
                "and one of them in every row."
            )
        self._units = 2 * zones + (halves == codes[1])
        self._multipliers = build_paired_multipliers(method, int(zones.max()) + 1, fay)
        self.factor = compute_factor(method, len(self._multipliers), fay)

    def _leave_out(self, cluster: str | None) -> None:
        if cluster is None:
            self._units = np.random.default_rng(0).permutation(len(self.data)) % _GROUPS
        else:
            self._units = cluster_codes(self.data, cluster)
        count = int(self._units.max()) + 1
        if not 2 <= count <= 5000:
            raise DataError(f"The jackknife takes 2 to 5,000 sampling units, not {count:,}.")
        self._multipliers = (1 - np.eye(count)) * count / (count - 1)
        self.factor = compute_factor("jk1", count, 0)
