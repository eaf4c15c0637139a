"""Densities, derivatives and draws of prior distributions, on NumPy arrays.

The usual priors have closed forms here, so that no model needs compiling; tests hold them to
PyMC's. Any other distribution is evaluated by PyMC itself.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array
from psychobayes._util.compilation import compiled
from psychobayes.errors import ModelError, suggestion

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)

type Bounds = tuple[float, float]
type Density = Callable[..., tuple[Array, ...]]


@dataclass(frozen=True)
class Distribution:
    """``density(x, *arguments)`` gives log p and its derivatives by x and by each argument."""

    arguments: Mapping[str, Bounds]
    support: Callable[..., Bounds]
    density: Density
    draw: Callable[..., Array]  # (rng, *arguments), in the arguments' shape
    link: Callable[[Array], Array] | None = None  # the scale on which it is normal
    # If log p is quadratic for these arguments: a possible value, and the square's coefficient.
    parabola: Callable[..., tuple[Array, Array] | None] = lambda *_: None


@compiled
def _normal_terms(x: Array, mu: Array, sigma: Array, logged: bool) -> Array:
    terms = np.empty((4, len(x)))
    for n in range(len(x)):
        y = np.log(x[n]) if logged else x[n]
        z = (y - mu[n]) / sigma[n]
        terms[0, n] = -0.5 * z * z - np.log(sigma[n]) - _LOG_ROOT_2PI - (y if logged else 0)
        terms[2, n], terms[3, n] = z / sigma[n], (z * z - 1) / sigma[n]
        terms[1, n] = -(terms[2, n] + 1) / x[n] if logged else -terms[2, n]
    return terms


def _normal(x: Array, mu: Array, sigma: Array) -> tuple[Array, ...]:
    return tuple(_normal_terms(x, mu, sigma, False))


def _lognormal(x: Array, mu: Array, sigma: Array) -> tuple[Array, ...]:
    return tuple(_normal_terms(x, mu, sigma, True))


def _logitnormal(x: Array, mu: Array, sigma: Array) -> tuple[Array, ...]:
    logp, slope, *rest = _normal(special.logit(x), mu, sigma)
    spread = x * (1 - x)
    return logp - np.log(spread), (slope + 2 * x - 1) / spread, *rest


def _halfnormal(x: Array, sigma: Array) -> tuple[Array, ...]:
    logp, slope, _, by_sigma = _normal(x, np.zeros(len(x)), sigma)
    return logp + math.log(2), slope, by_sigma


@compiled
def _student_level(nu: float) -> float:
    return math.lgamma(nu / 2 + 0.5) - math.lgamma(nu / 2) - np.log(math.pi * nu) / 2


@compiled
def _student_terms(x: Array, nu: Array, mu: Array, sigma: Array) -> Array:
    terms, level, by_level = np.empty((5, len(x))), 0.0, 0.0
    for n in range(len(x)):
        if n == 0 or nu[n] != nu[n - 1]:
            level, h = _student_level(nu[n]), 1e-4 * nu[n]
            by_level = (_student_level(nu[n] + h) - _student_level(nu[n] - h)) / (2 * h)
        z = (x[n] - mu[n]) / sigma[n]
        log, weight = np.log1p(z * z / nu[n]), (nu[n] + 1) * z / (nu[n] + z * z)
        terms[0, n] = level - np.log(sigma[n]) - (nu[n] + 1) / 2 * log
        terms[1, n], terms[3, n] = -weight / sigma[n], weight / sigma[n]
        terms[2, n] = by_level + (weight * z / nu[n] - log) / 2
        terms[4, n] = (weight * z - 1) / sigma[n]
    return terms


def _student(x: Array, nu: Array, mu: Array, sigma: Array) -> tuple[Array, ...]:
    return tuple(_student_terms(x, nu, mu, sigma))


def _beta(x: Array, alpha: Array, beta: Array) -> tuple[Array, ...]:
    log, log1m, both = np.log(x), np.log1p(-x), special.digamma(alpha + beta)
    return (
        (alpha - 1) * log + (beta - 1) * log1m - special.betaln(alpha, beta),
        (alpha - 1) / x - (beta - 1) / (1 - x),
        log - special.digamma(alpha) + both,
        log1m - special.digamma(beta) + both,
    )


def _gamma(x: Array, alpha: Array, beta: Array) -> tuple[Array, ...]:
    log = np.log(beta * x)
    logp = alpha * log - beta * x - np.log(x) - special.gammaln(alpha)
    return logp, (alpha - 1) / x - beta, log - special.digamma(alpha), alpha / beta - x


def _dirichlet(x: Array, a: Array) -> tuple[Array, ...]:
    """One member's factor. The members of a simplex together make the density."""
    log = np.log(np.maximum(x, 1e-300))
    return (a - 1) * log, (a - 1) * np.exp(-log), log


def _flat(*shapes: Array) -> tuple[Array, Array] | None:
    return (shapes[0] / 2, 0 * shapes[0]) if (np.array(shapes) == 1).all() else None


def _uniform(x: Array, lower: Array, upper: Array) -> tuple[Array, ...]:
    height = 1 / (upper - lower)
    return np.log(height), 0 * x, height, -height


_LOCATION_SCALE = {"mu": REAL, "sigma": POSITIVE}
_SHAPES = {"alpha": POSITIVE, "beta": POSITIVE}
_Rng = np.random.Generator

CLOSED_FORMS = {
    "Normal": Distribution(
        _LOCATION_SCALE,
        lambda *_: REAL,
        _normal,
        _Rng.normal,
        np.positive,
        lambda mu, sigma: (mu, -0.5 / sigma**2),
    ),
    "LogNormal": Distribution(
        _LOCATION_SCALE, lambda *_: POSITIVE, _lognormal, _Rng.lognormal, np.log
    ),
    "LogitNormal": Distribution(
        _LOCATION_SCALE,
        lambda *_: UNIT,
        _logitnormal,
        lambda rng, mu, sigma: special.expit(rng.normal(mu, sigma)),
        special.logit,
    ),
    "HalfNormal": Distribution(
        {"sigma": POSITIVE}, lambda *_: POSITIVE, _halfnormal, lambda rng, s: abs(rng.normal(0, s))
    ),
    "StudentT": Distribution(
        {"nu": POSITIVE} | _LOCATION_SCALE,
        lambda *_: REAL,
        _student,
        lambda rng, nu, mu, sigma: mu + sigma * rng.standard_t(nu),
    ),
    "Beta": Distribution(_SHAPES, lambda *_: UNIT, _beta, _Rng.beta, parabola=_flat),
    "Dirichlet": Distribution(
        {"a": POSITIVE}, lambda *_: UNIT, _dirichlet, _Rng.standard_gamma, parabola=_flat
    ),
    "Gamma": Distribution(
        _SHAPES,
        lambda *_: POSITIVE,
        _gamma,
        lambda rng, alpha, beta: rng.gamma(alpha, 1 / beta),
        parabola=lambda alpha, beta: (1 / beta, 0 * beta) if (alpha == 1).all() else None,
    ),
    "Uniform": Distribution(
        {"lower": REAL, "upper": REAL},
        lambda lower, upper: (lower, upper),
        _uniform,
        _Rng.uniform,
        parabola=lambda lower, upper: ((lower + upper) / 2, 0 * lower),
    ),
}


@cache
def distribution(name: str, arguments: frozenset[str]) -> Distribution:
    """The distribution that PyMC calls ``name``, in terms of these arguments."""
    if name in CLOSED_FORMS and arguments == set(CLOSED_FORMS[name].arguments):
        return CLOSED_FORMS[name]
    return _from_pymc(name, sorted(arguments))


def _from_pymc(name: str, arguments: list[str]) -> Distribution:
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    from pymc.distributions.transforms import _default_transform

    known = [other for other in pm.distributions.__all__ if hasattr(getattr(pm, other), "dist")]
    if name not in known:
        raise ModelError(f"PyMC has no distribution {name!r}. {suggestion(name, known)}")
    # PyMC would pass over a misspelt argument in silence, and use its default.
    accepted = [a for a in inspect.signature(getattr(pm, name).dist).parameters if "args" not in a]
    if set(arguments) - set(accepted):
        raise ModelError(f"pm.{name} takes the arguments {accepted}, not {arguments}.")
    x, inputs = pt.dvector("x"), [pt.dvector(argument) for argument in arguments]
    try:
        variable = getattr(pm, name).dist(**dict(zip(arguments, inputs)), size=x.shape)
        logp = pm.logp(variable, x)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ModelError(f"pm.{name} does not take the arguments {arguments}: {error}") from None
    if (
        variable.ndim != 1
        or getattr(variable.owner.op, "ndim_supp", 0)
        or variable.dtype != "float64"
        or "Flat" in name
    ):
        raise ModelError(f"A prior must be proper, continuous and for one value; {name} is not.")

    def plain(outputs: list[Any]) -> Callable[..., Any]:
        # Python mode: a few array operations a call cost less than seconds of compiling.
        mode = pytensor.compile.Mode(linker="py", optimizer="fast_compile")
        return pytensor.function([x, *inputs], outputs, mode=mode, on_unused_input="ignore")

    transform = _default_transform(variable.owner.op, variable)
    if name == "LogitNormal":  # PyMC builds it from a normal, and does not record its support
        transform = pm.distributions.transforms.logodds
    ends = x if transform is None else transform.backward(x, *variable.owner.inputs)
    logp = _checks_to_infinity(logp)
    gradients = pytensor.grad(logp.sum(), [x, *inputs], disconnected_inputs="ignore")
    density, limits = plain([logp, *gradients]), plain([ends])

    def support(*values: float) -> Bounds:
        far = np.array([-1e300, 1e300])
        with np.errstate(all="ignore"):
            low, high = np.sort(limits(far, *(np.full(2, float(v)) for v in values))[0])
        return (-math.inf if low < -1e299 else low, math.inf if high > 1e299 else high)

    def draw(rng: np.random.Generator, *values: Array) -> Array:
        frozen = getattr(pm, name).dist(**dict(zip(arguments, values)))
        return pm.draw(frozen, random_seed=rng, mode="FAST_COMPILE")

    return Distribution(dict.fromkeys(arguments, REAL), support, density, draw)


def _checks_to_infinity(logp: Any) -> Any:
    """Invalid arguments give a log density of -inf, as in PyMC's samplers, and do not raise."""
    from pymc.logprob.utils import local_check_parameter_to_ninf_switch
    from pytensor.graph.rewriting.basic import dfs_rewriter
    from pytensor.graph.rewriting.utils import rewrite_graph

    rewrite = dfs_rewriter(local_check_parameter_to_ninf_switch)
    return rewrite_graph(logp, include=(), custom_rewrite=rewrite)
