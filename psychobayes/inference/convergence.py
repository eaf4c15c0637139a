"""R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter & Burkner 2021).

These are ArviZ's statistics, and tests hold them to its values. They are computed here for all
parameters at once, because ArviZ's loop over parameters would take longer than the sampling.
"""

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_DRAWS = 8  # a chain, below which nothing is computed


def mixing(draws: Array) -> Array:
    """Bulk ESS, tail ESS and rank R-hat, as 3 x parameters, from chains x draws x parameters."""
    found = np.full((3, draws.shape[2]), np.nan)
    for start in range(0, draws.shape[2] if draws.shape[1] >= MIN_DRAWS else 0, 16):
        x = np.ascontiguousarray(np.moveaxis(draws[..., start : start + 16], 2, 0))
        half = x.shape[2] // 2
        split = np.concatenate([x[..., :half], x[..., -half:]], axis=1)
        low, high = np.quantile(x.reshape(len(x), -1), [0.05, 0.95], axis=1)[..., None, None]
        middle = np.median(split.reshape(len(x), -1), axis=1)[:, None, None]
        z, folded = _normal_scores(split), _normal_scores(np.abs(split - middle))
        with np.errstate(all="ignore"):
            tail = np.minimum(_ess(1.0 * (split <= low)), _ess(1.0 * (split <= high)))
            found[:, start : start + 16] = _ess(z), tail, np.maximum(_r_hat(z), _r_hat(folded))
    return found


def psrf(draws: Array) -> Array:
    """The potential scale reduction factor of chains x draws x parameters, on whole chains.

    PSRF = sqrt((d + 3) / (d + 1) * V / W), as in coda's ``gelman.diag`` (Gelman & Rubin 1992;
    Brooks & Gelman 1998). With m chains of n draws, W is the mean variance within chains, B / n
    the variance of their means, V = (n - 1) / n * W + (m + 1) / m * B / n, and d = 2 V^2 / var(V).

    >>> psrf(np.array([[1.0, 2, 4], [3, 5, 9]])[..., None]).round(3).tolist()
    [1.86]
    """
    chain_count, draw_count, parameter_count = draws.shape
    if chain_count < 2 or draw_count < 2:
        return np.full(parameter_count, np.nan)
    variances = draws.var(axis=1, ddof=1)
    squares = (draws.mean(axis=1) - draws.mean(axis=(0, 1))) ** 2
    within = variances.mean(axis=0)
    between = squares.sum(axis=0) / (chain_count - 1)
    within_weight = (draw_count - 1) / draw_count
    between_weight = (chain_count + 1) / chain_count
    pooled = within_weight * within + between_weight * between
    covariance = ((variances - within) * squares).sum(axis=0) / (chain_count - 1)
    pooled_variance = (
        within_weight**2 * variances.var(axis=0, ddof=1) / chain_count
        + between_weight**2 * 2 * between**2 / (chain_count - 1)
        + 2 * within_weight * between_weight * covariance / chain_count
    )
    # (d + 3) / (d + 1), in a form that is 1 where var(V) = 0.
    correction = (2 * pooled**2 + 3 * pooled_variance) / (2 * pooled**2 + pooled_variance)
    return np.sqrt(correction * pooled / within)


def _r_hat(x: Array) -> Array:
    n, within = x.shape[2], x.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((n - 1) / n + x.mean(axis=2).var(axis=1, ddof=1) / within)


def _normal_scores(x: Array) -> Array:
    flat = x.reshape(len(x), -1)
    order = np.argsort(flat, axis=1) + flat.shape[1] * np.arange(len(x))[:, None]
    ordered, n = flat.ravel()[order], flat.shape[1]
    # Rejected proposals make ties, which share their average rank.
    begins = np.ones(flat.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(begins)
    lengths = np.diff(first, append=flat.size)
    scores = special.ndtri((np.arange(2 * n) / 2 + 1 - 0.375) / (n + 0.25))
    z = np.empty(flat.size)
    z[order.ravel()] = np.repeat(scores[2 * (first % n) + lengths - 1], lengths)
    return z.reshape(x.shape)


def _ess(x: Array) -> Array:
    """Geyer's (1992) initial monotone sequence, over parameters x chains x draws."""
    _, chains, n = x.shape
    # NumPy's transform starts no threads, which a later fork would have to stop.
    means, length = x.mean(axis=2), 2 * n + -2 * n % 64
    spectrum = np.fft.rfft(x - means[..., None], length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power, length)[:, :n] / n
    variance = autocovariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    rho = 1 - (autocovariance[:, :1] * n / (n - 1) - autocovariance) / variance
    rho[:, 0] = 1
    count = (n - 1) // 2
    even, pairs = rho[:, : 2 * count : 2], rho[:, : 2 * count].reshape(len(x), -1, 2).sum(axis=2)
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    last = kept.sum(axis=1)
    ending, ending_pair = even[np.arange(len(x)), last], pairs[np.arange(len(x)), last]
    tau = 2 * (np.minimum.accumulate(pairs, axis=1) * kept).sum(axis=1) - 1
    tau += np.where((ending > 0) | (ending_pair >= 0), ending, 0)
    return chains * n / np.maximum(tau, 1 / np.log10(chains * n))
