"""Step methods for ``pm.sample(step=...)``."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection, RaveledVars
from pymc.step_methods.arraystep import GradientSharedStep
from pymc.step_methods.compound import BlockedStep

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.inference.block_table import scheme_table
from psychobayes.inference.density import Chart
from psychobayes.inference.gaussian_approximation import Gaussian
from psychobayes.inference.gibbs import Proposal, Scheme
from psychobayes.inference.gibbs.gibbs_runner import PLANS
from psychobayes.inference.gibbs.state import State
from psychobayes.inference.hmc import kernels
from psychobayes.inference.optimization.modes import climb, laplace
from psychobayes.pymc_backend.export.point_converter import Bridge, Point

__all__ = ["Gibbs", "Metropolis", "MetropolisWithinGibbs", "SplitHMC"]


class SplitHMC(GradientSharedStep):
    """Split HMC (Casas, Sanz-Serna & Shaw 2022) around the mode of the variables that it updates.

    The Laplace approximation is integrated exactly, and the rest in ``steps`` gradient steps. It
    suits posteriors that are close to normal: if ``acceptance_rate`` is below 0.85, use NUTS.

    >>> with model.to_pymc():  # doctest: +SKIP
    ...     idata = pm.sample(step=SplitHMC(), chains=4)
    """

    name = "split_hmc"
    default_blocked = True
    default_tune_steps = 100
    stats_dtypes_shapes: dict[str, Any] = {
        name: (kind, []) for name, kind in kernels.Info.__annotations__.items()
    }

    def __init__(self, vars: Any = None, steps: int = 4, model: Any = None, **kwargs: Any) -> None:
        model = pm.modelcontext(model)
        chosen = (
            model.continuous_value_vars
            if vars is None
            else pm.util.get_value_vars_from_user_vars(vars, model)
        )
        super().__init__(chosen, model=model, **kwargs)
        self.steps = steps
        point = model.initial_point()
        self._logp_dlogp_func.set_extra_values(point)
        start = DictToArrayBijection.map({v.name: point[v.name] for v in self.vars}).data
        # Found once, from the model alone, so that the kernel never depends on a chain's state.
        self.gaussian: Gaussian = laplace(self._density, climb(self._density, start).x)

    def _density(self, x: Array) -> tuple[float, Array]:
        logp, gradient = self._logp_dlogp_func._pytensor_function(x)
        return (float(logp), gradient.copy()) if np.isfinite(logp) else (-np.inf, np.zeros(len(x)))

    def astep(self, q: RaveledVars) -> tuple[RaveledVars, list[dict[str, Any]]]:
        state = kernels.State(q.data, *self._density(q.data))
        state, info = kernels.SplitHMC(self.gaussian, self.steps).step(
            self._density, state, self.rng
        )
        return RaveledVars(state.x, q.point_map_info), [info._asdict()]


class _Sweep(BlockedStep):
    """One sweep a draw, over the variables of ``to_pymc()``, or over those of them in ``vars``.

    Variables on which a term of your own depends are left to PyMC's other step methods.
    """

    sampler: str
    default_blocked = True

    def __init__(
        self,
        vars: Any = None,
        proposal_scale: Any = None,
        proposal: Proposal | None = None,
        model: Any = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        chosen = None if vars is None else pm.util.get_value_vars_from_user_vars(vars, model)
        self._bridge = bridge = Bridge(model, chosen)
        origin, self.vars = bridge.origin, bridge.vars
        if self.sampler != "metropolis" and (origin.integrator or proposal):
            raise ModelError(
                f"{type(self).__name__} needs to_pymc('sampled'), and takes no proposal=."
            )
        self._scheme = Scheme(
            *(origin.layout, origin.families, origin.sample, origin.start, self.sampler),
            *(origin.integrator, proposal, proposal_scale, bridge.held, bridge.persons),
        )
        self._stats = [block["stat"] for block in self._scheme.blocks]
        self.stats_dtypes_shapes: dict[str, Any] = {name: (float, []) for name in self._stats}
        self.stats_dtypes = [dict.fromkeys(self._stats, float)]
        self.default_tune_steps = PLANS[self.sampler][1]
        self.setup_chain(np.random.default_rng(), self.default_tune_steps, 0)

    @property
    def scheme(self) -> Any:
        """Each block, its update and why."""
        return scheme_table(self._scheme.blocks)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Reset all tuning. PyMC reuses a step across chains, and within a compound step it
        does not set ``tune`` again."""
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        self._sweeps = 0
        self._scales: dict[int, Any] = {}

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        bridge, scheme = self._bridge, self._scheme
        free, first = bridge.parameters(point), self.tune and not self._sweeps
        state = self._read(point, self._scattered(free) if first else free)
        state.sweeps, state.tuning, state.scales = self._sweeps, self.tune, self._scales
        rates = scheme.sweep(scheme.settle(state, self.rng) if first else state, self.rng)
        self._sweeps += 1
        values = scheme.layout.complete(state.values[: len(free)])
        point = point | bridge.of_parameters(values)
        if scheme.equations and bridge.persons:
            state.nodes[scheme.equations.system.latents] *= scheme.units(state)
            point |= bridge.of_persons(values, state.nodes, state.members, state.cells)
        return point, [dict(zip(self._stats, rates))]

    def _read(self, point: Point, free: Array) -> State:
        bridge, scheme = self._bridge, self._scheme
        state = scheme.state(free)
        if scheme.equations:
            state.cells = bridge.cells(point, scheme.sample.groups)
            state.members += state.cells * bool(scheme.layout.description.class_labels)
            latents = bridge.latents(point, state.values, state.nodes, state.members)
            state.nodes[scheme.equations.system.latents] = latents / scheme.units(state)
        return state

    def _scattered(self, free: Array) -> Array:
        """PyMC starts all chains at one point, and R-hat needs them apart. Yours are kept."""
        target, chart = self._scheme.target, Chart(self._scheme.layout)
        if not np.allclose(free, target.start):
            return free
        moved = chart.forward(chart.inverse(free) + self.rng.normal(0, 0.3, len(free)))[0]
        moved[self._bridge.held] = free[self._bridge.held]
        state = self._scheme.state(moved)
        with np.errstate(all="ignore"):
            terms = [target.prior, *(self._scheme.equations or target).terms]
            return moved if all(np.isfinite(state.current(t)).all() for t in terms) else free


class Gibbs(_Sweep):
    """Draws each block from its full conditional (Gelfand & Smith 1990), as ``fit("gibbs")``.

    >>> with model.to_pymc("sampled"):  # doctest: +SKIP
    ...     idata = pm.sample(step=Gibbs(), chains=4)
    """

    name = sampler = "gibbs"


class MetropolisWithinGibbs(_Sweep):
    """Random walks of all persons, then of all items (Patz & Junker 1999), for any family.

    >>> with model.to_pymc("sampled"):  # doctest: +SKIP
    ...     idata = pm.sample(step=MetropolisWithinGibbs(), chains=4)
    """

    name = sampler = "metropolis-within-gibbs"


class Metropolis(_Sweep):
    """One random walk, or your own `Proposal`, for all parameters (Metropolis et al. 1953).

    In the sampled form, the persons are updated before each proposal.

    >>> with model.to_pymc():  # doctest: +SKIP
    ...     idata = pm.sample(20_000, step=Metropolis(), chains=4)
    """

    name = sampler = "metropolis"
