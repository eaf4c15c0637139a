"""The array namespace that lets one formula run on NumPy and on PyTensor."""

from typing import Any

import numpy as np
from scipy import special

from psychobayes._util.compilation import compiled

type Array = np.ndarray[Any, Any]
type Tensor = Any  # a NumPy array or a PyTensor variable
type Namespace = Any  # NUMPY below, or its twin in psychobayes.pymc_backend.export

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it returns a
# gradient's temporary arrays to the system each time, which can double the time of a fit.
np.empty(30_000_000, np.uint8)


class NumPyNamespace:
    """NumPy, with the few functions that PyTensor spells differently or NumPy lacks."""

    expit = staticmethod(special.expit)
    ndtr = staticmethod(special.ndtr)
    log_ndtr = staticmethod(special.log_ndtr)

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name)
        setattr(self, name, function)
        return function

    @staticmethod
    def log_expit(x: Array) -> Array:
        # Several times faster than SciPy's, whose loop is not vectorized.
        return np.minimum(x, 0.0) - np.log1p(np.exp(-np.abs(x)))

    @staticmethod
    def log1mexp(x: Array) -> Array:
        return np.log(-np.expm1(x))

    @staticmethod
    def log_softmax(x: Array) -> Array:
        """Normalize along the first axis."""
        shifted = x - x.max(axis=0)
        return shifted - np.log(np.exp(shifted).sum(axis=0))

    @staticmethod
    def put(x: Array, index: Array, new: Array) -> Array:
        """Set ``x[..., index]``, in place."""
        x[index if x.ndim == 1 else (..., index)] = new  # the plain form is faster
        return x


NUMPY = NumPyNamespace()


def scatter_add(total: Array, index: Array, amounts: Array) -> None:
    """Add ``amounts`` to ``total[index]``, counting repeated indices."""
    np.add.at(total, index.ravel(), amounts.ravel())


def positions(values: Any) -> Array:
    """An index array, of integer type even when empty."""
    return np.array(values, dtype=np.intp)


def draw_columns(probabilities: Array, rng: np.random.Generator) -> Array:
    """For each row, a column drawn with that row's probabilities."""
    return _columns_at(probabilities, rng.random(len(probabilities)))


@compiled
def _columns_at(probabilities: Array, quantiles: Array) -> Array:
    found = np.empty(len(quantiles), np.intp)
    for n in range(len(found)):
        total, below, column = 0.0, 0.0, 0
        for k in range(probabilities.shape[1]):
            total += probabilities[n, k]
        for k in range(probabilities.shape[1] - 1):
            below += probabilities[n, k]
            column += below < quantiles[n] * total
        found[n] = column
    return found
