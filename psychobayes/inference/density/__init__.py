"""The log posterior and its gradient, on unconstrained coordinates."""

from psychobayes.inference.density.joint_posterior import Transported
from psychobayes.inference.density.posterior import Posterior
from psychobayes.inference.density.prior import JointPrior
from psychobayes.inference.transforms.parameter_transform import Chart

__all__ = ["Chart", "JointPrior", "Posterior", "Transported"]
