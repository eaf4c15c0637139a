"""The function that samplers and optimizers call."""

import math

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.inference import density_kernels
from psychobayes.inference.density.prior import JointPrior
from psychobayes.inference.transforms.parameter_transform import Chart
from psychobayes.likelihood import Integrator
from psychobayes.spec import Layout


class Posterior:
    """The log posterior density of the unconstrained coordinates, with its gradient.

    Without ``jacobian`` it is the density of the parameters themselves, whose peak is the MAP
    estimate. Without ``prior`` too, it is the log-likelihood. ``sample`` has the user's
    sampling weights, if those of the likelihood are rescaled.
    """

    extra = 0  # coordinates of the persons, which follow the parameters'
    takes_turns = False  # whether those must be redrawn apart from the parameters

    def __init__(
        self,
        layout: Layout,
        likelihood: Integrator,
        prior: bool = True,
        jacobian: bool = True,
        sample: Sample | None = None,
    ) -> None:
        self._sample = sample
        self.layout, self.likelihood = layout, likelihood
        self.chart = Chart(layout)
        self.prior = JointPrior(layout) if prior else None
        self.jacobian = float(jacobian)
        self._stages = layout.stages([*likelihood.inputs, *(s[0] for _, s in layout.closures)])

    @property
    def sample(self) -> Sample:
        """The data, with the user's sampling weights."""
        return self.likelihood.sample if self._sample is None else self._sample

    def __call__(self, x: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            free, log_jacobian, pullback = self.chart.linearize(x)
            logp, gradient = self.of_parameters(free)
            gradient = pullback(gradient, self.jacobian)
            logp += self.jacobian * log_jacobian
            if math.isfinite(logp + gradient.sum()):
                return float(logp), gradient
        return -math.inf, np.zeros(len(x))

    def of_parameters(self, free: Array, *persons: Array | None) -> tuple[float, Array]:
        """The log density and its gradient, by the free parameters on their own scales."""
        values = self.layout.constants.copy()
        values[: len(free)] = free
        for stage in self._stages:
            density_kernels.derive(values, *stage.arrays)
        if self.chart.unsafe and values[self.chart.unsafe].min() < 0:
            return -math.inf, np.zeros(len(free))
        logp, gradient = self.likelihood(values, *persons)
        if self.prior is not None:
            logp += self.prior.add_gradient(values, gradient)
        for stage in reversed(self._stages):
            density_kernels.underive(values, gradient, *stage.arrays)
        return logp, gradient[: len(free)]

    def compute_prior_gradient(self, x: Array) -> Array:
        """The gradient of the log density without its likelihood."""
        free, _, pullback = self.chart.linearize(x)
        values = self.layout.constants.copy()
        values[: len(free)] = free
        for stage in self._stages:
            density_kernels.derive(values, *stage.arrays)
        gradient = np.zeros(len(values))
        if self.prior is not None:
            self.prior.add_gradient(values, gradient)
        for stage in reversed(self._stages):
            density_kernels.underive(values, gradient, *stage.arrays)
        return pullback(gradient[: len(free)], self.jacobian)

    def values(self, x: Array) -> Array:
        """Every value of the layout. Leading axes are kept."""
        with np.errstate(all="ignore"):
            return self.layout.complete(self.chart.forward(x)[0])
