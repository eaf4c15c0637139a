"""The logistic and normal ogives, on the log scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor
from psychobayes._util.compilation import compiled

_STEPS = 64  # of the lattice, in one unit
_REACH = 36 * _STEPS


@dataclass(frozen=True)
class Link:
    name: str
    ogive: str
    scale: float  # logits for one unit of this link
    log_tails: Callable[[Namespace, Tensor], tuple[Tensor, Tensor]]  # log F(-x), log F(x)
    log_density: Callable[[Array, Array, Array], Array]  # given x and both tails
    log_cdf: Callable[[Array], Array]
    bend: Callable[[Array], Array]  # the derivative of the log density

    @cached_property
    def series(self) -> Array:
        """F near each point of a fine lattice, as the polynomial that has F, F' and F'' right
        there and at the next point. In the lower tail, it keeps nine digits."""
        x = np.arange(-_REACH, _REACH + 1) / _STEPS
        below, above = self.log_tails(NUMPY, x)
        density = np.exp(self.log_density(x, below, above))
        known = np.array([np.exp(above), density / _STEPS, density * self.bend(x) / _STEPS**2])
        conditions = [
            [math.perm(n, k) * t ** max(n - k, 0) for n in range(6)]
            for t in (0, 1)
            for k in range(3)
        ]
        return np.linalg.solve(conditions, np.r_[known[:, :-1], known[:, 1:]]).T.copy()


@compiled
def _ogive(series: Array, x: float) -> tuple[float, float]:
    """F and its derivative; an exponential and an error function would take five times as long."""
    place = min(max(x * _STEPS + _REACH, 0.0), 2 * _REACH - 1e-6) if x == x else 0.0
    n = np.uint64(place)
    t, value, slope = place - n, series[n, 5], 0.0
    for k in range(4, -1, -1):
        slope = slope * t + value
        value = value * t + series[n, k]
    return value, slope * _STEPS


@compiled
def between_cuts(
    series: Array,
    theta: Array,
    slopes: Array,
    cuts: Array,
    items: Array,
    codes: Array,
    weights: Array,
) -> tuple[Array, Array, Array, Array]:
    """Each cell's probability, and its weighted log's derivatives by theta, slopes and cuts."""
    chances, by_theta = np.empty(len(codes)), np.empty(len(codes))
    by_slope, by_cut = np.zeros(len(slopes)), np.zeros(cuts.shape)
    for n in range(len(codes)):
        item, code = np.uint64(items[n]), np.uint64(codes[n])
        after, linear = code + np.uint64(1), slopes[item] * theta[n]
        high, low = linear + cuts[code, item], linear + cuts[after, item]
        sign = math.copysign(1.0, -high - low)  # the lower tail keeps its digits
        (top, rise), (bottom, fall) = _ogive(series, sign * high), _ogive(series, sign * low)
        chances[n] = sign * (top - bottom) + 1e-300 + 0 * linear
        inverse = weights[n] / chances[n]
        by_cut[code, item] += rise * inverse
        by_cut[after, item] -= fall * inverse
        by_theta[n] = (rise - fall) * inverse * slopes[item]
        by_slope[item] += (rise - fall) * inverse * theta[n]
    return chances, by_theta, by_slope, by_cut


@compiled
def linearize_with_asymptotes(
    series: Array, theta: Array, parameters: Array, items: Array, codes: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Each binary response's probability, and its weighted log's gradients by theta and parameters.

    ``parameters`` has the rows slope, intercept, guessing and slip, and one column per item.
    """
    probabilities = np.empty(len(codes))
    grad_theta = np.empty(len(codes))
    grad_parameters = np.zeros(parameters.shape)
    for n in range(len(codes)):
        item = np.uint64(items[n])
        slope = parameters[0, item]
        guessing = parameters[2, item]
        slip = parameters[3, item]
        linear = slope * theta[n] + parameters[1, item]
        tail, density = _ogive(series, -abs(linear))  # the lower tail is numerically stable
        below = tail if linear > 0 else 1 - tail
        above = 1 - tail if linear > 0 else tail
        if codes[n]:
            probability = guessing * below + (1 - slip) * above
        else:
            probability = (1 - guessing) * below + slip * above
        probabilities[n] = max(probability, 1e-300) + 0 * linear  # propagates NaN
        ratio = (2 * codes[n] - 1) * weights[n] / probabilities[n]
        grad_linear = ratio * (1 - guessing - slip) * density
        grad_theta[n] = grad_linear * slope
        grad_parameters[0, item] += grad_linear * theta[n]
        grad_parameters[1, item] += grad_linear
        grad_parameters[2, item] += ratio * below
        grad_parameters[3, item] -= ratio * above
    return probabilities, grad_theta, grad_parameters


@compiled
def all_between_cuts(
    series: Array, theta: Array, slopes: Array, cuts: Array, items: Array
) -> Array:
    """Every category's probability, as categories x cells."""
    chances = np.empty((len(cuts) + 1, len(items)), np.float32)
    for n in range(len(items)):
        item, before = np.uint64(items[n]), 1.0
        linear = slopes[item] * theta[n]
        for k in range(len(cuts)):
            above = min(_ogive(series, linear + cuts[k, item])[0], before)
            chances[k, n], before = before - above, above
        chances[len(cuts), n] = before
    return chances


def _logistic_tails(xp: Namespace, x: Tensor) -> tuple[Tensor, Tensor]:
    upper = xp.log_expit(x)
    return upper - x, upper


LOGIT = Link(
    "logit",
    "logistic",
    1.0,
    _logistic_tails,
    lambda x, lower, upper: lower + upper,
    NUMPY.log_expit,
    lambda x: -np.tanh(x / 2),
)
PROBIT = Link(
    "probit",
    "Phi",
    1.7,
    lambda xp, x: (xp.log_ndtr(-x), xp.log_ndtr(x)),
    lambda x, lower, upper: -0.5 * (x * x + math.log(2 * math.pi)),
    NUMPY.log_ndtr,
    np.negative,
)
LINKS = {link.name: link for link in (LOGIT, PROBIT)}
