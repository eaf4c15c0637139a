"""How the chains moved: traces, autocorrelations, and the PSRF as they grew."""

from typing import Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.inference import convergence
from psychobayes.results.plots.canvas import literal, panels

MAX_PANELS = 64

type Named = dict[str, Array]  # chains x draws


def _panels(named: Named, x: str, y: str | None) -> tuple[Any, list[Any]]:
    if len(named) > MAX_PANELS:
        raise ModelError(
            f"That is {len(named)} parameters; a figure holds {MAX_PANELS}. Name fewer."
        )
    figure, grid = panels(len(named), (3.6, 2.2), most_abreast=3)
    for axes, name in zip(grid, named):
        axes.set_title(literal(name, 38), fontsize=9)
        axes.margins(x=0)
    figure.supxlabel(x, fontsize=10)
    if y:
        figure.supylabel(y, fontsize=10)
    return figure, grid


def traces(named: Named, warmup: Named) -> Any:
    figure, grid = _panels(named, "Draw" + " (the warm-up is shaded)" * bool(warmup), None)
    for axes, (name, draws) in zip(grid, named.items()):
        before = warmup.get(name, draws[:, :0])
        x = np.arange(-before.shape[1], draws.shape[1]) + 1
        axes.plot(x, np.hstack([before, draws]).T, lw=0.5, alpha=0.75)
        if before.size:
            axes.axvspan(x[0], 0, color="0.9", zorder=0)
    return figure


def autocorrelations(named: Named, lags: int) -> Any:
    figure, grid = _panels(named, "Lag", "Autocorrelation")
    for axes, draws in zip(grid, named.values()):
        n = draws.shape[1]
        power = np.abs(np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * n)) ** 2
        covariances = np.fft.irfft(power)[:, : min(lags + 1, n)]
        # A chain that never moved is as dependent as can be.
        stuck = np.ptp(draws, axis=1, keepdims=True) == 0
        rho = np.where(stuck, 1, covariances / np.where(stuck, 1, covariances[:, :1]))
        axes.plot(rho.T, lw=1)
        axes.axhline(0, color="0.5", lw=0.6)
        axes.set_ylim(min(-0.2, rho.min() - 0.05), 1.05)
    return figure


def psrf(named: Named, warmup: Named) -> Any:
    if len(next(iter(named.values()))) < 2:
        raise ModelError("The PSRF compares chains. Fit with chains=2 or more.")
    figure, grid = _panels(named, "Draw" + " (the warm-up is shaded)" * bool(warmup), "PSRF")
    for axes, (name, draws) in zip(grid, named.items()):
        before = warmup.get(name, draws[:, :0])
        whole = np.hstack([before, draws])[..., None]
        ends = np.unique(np.linspace(min(20, whole.shape[1]), whole.shape[1], 80).astype(int))
        with np.errstate(all="ignore"):
            factors = [convergence.psrf(whole[:, end // 2 : end])[0] for end in ends]
        axes.plot(ends - before.shape[1], factors, lw=1.2)
        axes.axhline(1.1, color="0.5", lw=0.6, ls="--")
        if before.size:
            axes.axvspan(-before.shape[1], 0, color="0.9", zorder=0)
    return figure
