"""psychobayes's Metropolis-within-Gibbs sampler on the 2PL."""

from functools import partial

from benchmarks.implementations import ours_gibbs

run = partial(ours_gibbs.run, sampler="metropolis-within-gibbs", link="logit")
