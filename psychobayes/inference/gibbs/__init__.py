"""Gibbs and Metropolis samplers: sweeps over blocks of persons and of parameters."""

from psychobayes.inference.gibbs.block_sampler import Scheme
from psychobayes.inference.gibbs.gibbs_runner import sample_by_sweeps, scheme_for
from psychobayes.inference.gibbs.metropolis import Proposal

__all__ = ["Proposal", "Scheme", "sample_by_sweeps", "scheme_for"]
