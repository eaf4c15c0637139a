"""Fits whose draws lie close around known values, made without sampling."""

import numpy as np

import psychobayes as pb
from psychobayes.inference.convergence_report import Run
from psychobayes.inference.density import Chart
from tests.support.mixed_models import CASES


def around(model, parameters, spread=0.0, draws=1):
    layout = model._variant(restate=False)._layout
    chart, free = Chart(layout), parameters[[row.name for row in layout.free]].to_numpy()
    if spread:
        noise = np.random.default_rng(0).normal(0, spread, (draws, len(free)))
        free = chart.forward(chart.inverse(free) + noise)[0]
    return pb.Fit(layout, {}, model._sample, Run(free.reshape(1, draws, -1), {}, "none"))


def known(case, n=60, size=3, spread=0.0, draws=1):
    """Such a fit of simulated data; the data; and the truth by name."""
    model, simulation = (CASES[case] if isinstance(case, str) else case).simulate(n, size=size)
    return (
        around(model, simulation.parameters, spread, draws),
        simulation.data,
        simulation.parameters,
    )
