"""Simulation-based calibration: is the truth just one more draw from the posterior?"""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, check_known, collected_doubts, doubt, listing
from psychobayes.evaluation.pointwise_likelihood import is_summed, marginal
from psychobayes.inference.initialization import facing_forward, relabelled
from psychobayes.inference.settings import DRAWS, Settings
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.simulation import Simulation
from psychobayes.results.fit import Fit
from psychobayes.results.plots import studies
from psychobayes.results.plots.canvas import finished
from psychobayes.workflows.protocols import StudyModel
from psychobayes.workflows.studies.designs import checked_model, simulated, with_same_priors
from psychobayes.workflows.studies.results import Study
from psychobayes.workflows.studies.runner import run
from psychobayes.workflows.studies.uniformity import Uniformity, holm

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.01
LIKELIHOOD = "log-likelihood"
_MOST_SHOWN = 12


@dataclass(frozen=True, repr=False)
class Calibration(Study):
    """`table` has the ``rank`` of each true ``quantity`` among `ranked` posterior draws."""

    ranked: int

    def summary(self) -> pd.DataFrame:
        """One row a quantity: its mean rank and the coverage of its central 90%, both as shares,
        and the exact p-value of uniformity, alone and adjusted for all the rows by Holm's rule."""
        ranks, rows = self._ranks(), {}
        test = Uniformity(len(ranks), self.ranked)
        for name, own in ranks.items():
            share = (own + 0.5) / (self.ranked + 1)
            # The ranks at the limits count in part.
            inside = ((0.45 - (share - 0.5).abs()) * (self.ranked + 1) + 0.5).clip(0, 1)
            rows[name] = share.mean(), inside.mean(), test.p_value(own.to_numpy())
        table = pd.DataFrame(rows.values(), ranks.columns, ["mean_rank", "coverage", "p_value"])
        return table.assign(adjusted=holm(table.p_value.to_numpy()))

    @property
    def uniform(self) -> bool:
        """Whether every replication gave ranks, and no adjusted p-value is below 0.01."""
        whole = len(self._ranks()) == len(self.outcomes)
        return whole and bool(self.summary().adjusted.min() >= LEVEL)

    def plot(self, measure: str | list[str] | None = None, histogram: bool = False) -> Figure:
        """The ranks' distribution function less the uniform's, in a 95% band for the whole curve.

        ``measure`` names the quantities; by default, the log-likelihood and the 11 least uniform.
        """
        ranks = self._ranks()
        worst = dict.fromkeys([LIKELIHOOD, *self.summary().p_value.sort_values().index])
        names = [measure] if isinstance(measure, str) else measure or list(worst)[:_MOST_SHOWN]
        check_known(names, ranks, "There is no quantity")
        if histogram:
            return finished(studies.rank_histograms(ranks[names], self.ranked))
        test = Uniformity(len(ranks), self.ranked)
        counts = {name: test.counts(ranks[name].to_numpy()) for name in names}
        return finished(studies.rank_curves(counts, test.band(), test.shares, len(ranks)))

    def _ranks(self) -> pd.DataFrame:
        ranks = self.table.pivot(index="replication", columns="quantity", values="rank")
        return ranks[self.table.quantity.unique()]

    def _title(self) -> str:
        return (
            f"{super()._title()}. The ranks are {'NOT ' * (not self.uniform)}shown to be uniform."
        )


def calibration(
    model: StudyModel,
    replications: int = 200,
    *,
    n: int | None = None,
    covariates: pd.DataFrame | None = None,
    truth: StudyModel | None = None,
    ranked: int = 49,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
    cores: int | None = None,
    client: Any = None,
    progress: bool = True,
    **options: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate, fit, and rank the truth among the draws.

    If the posterior is right, the rank of any f(parameters, data) is uniform (Talts, Betancourt,
    Simpson, Vehtari & Gelman 2018). Here f is each free parameter, the first person's continuous
    latent variables, and the marginal log-likelihood, which shows a posterior that ignores the data
    (Modrak et al. 2023). The priors stay as the model prints them, whatever the simulated data.

    Parameters
    ----------
    n, covariates
        As in `Model.simulate`; by default, the design of the model's data.
    truth
        The model that simulates, to see what another prior does. It needs the same parameters.
    ranked
        The number of draws, spread evenly, among which the truth is ranked. A replication counts as
        converged if every bulk ESS reaches it, with no divergence.
    options
        They go to `Model.fit`. For the rest, see `run`.

    Examples
    --------
    >>> import psychobayes as pb
    >>> model = pb.Model(None, pb.IRT("t", list("abc"), "rasch"))
    >>> study = calibration(model, 3, n=100, ranked=9, chains=1, draws=100, cores=1)
    >>> study.summary().index[-2:].tolist()
    ['t of the first person', 'log-likelihood']
    """
    model, truth = checked_model(model), checked_model(truth or model, "truth")
    settings = Settings(**options)
    if not isinstance(ranked, int) or not 1 < ranked <= settings.chains * (settings.draws or DRAWS):
        raise ModelError(f"ranked= must be from 2 to the number of draws, not {ranked!r}.")
    if lacking := [row.name for row in model._layout.free if row.name not in truth._layout.slots]:
        raise ModelError(f"truth= needs the model's parameters, and lacks {listing(lacking)}.")
    model._refuse_two_steps()
    simulated(truth, np.random.default_rng(0), n, covariates=covariates)  # a mistake shows at once
    replicate = functools.partial(_replicate, model, truth, n, covariates, ranked, options)
    where: dict[str, Any] = {"folder": folder, "cores": cores, "client": client}
    study = run(replicate, None, replications, seed=seed, progress=progress, **where)
    return Calibration(**vars(study), ranked=ranked)


def _replicate(
    model: StudyModel,
    truth: StudyModel,
    n: int | None,
    covariates: pd.DataFrame | None,
    ranked: int,
    options: dict[str, Any],
    rng: np.random.Generator,
) -> pd.DataFrame:
    simulation = simulated(truth, rng, n, covariates=covariates)
    model = with_same_priors(model, simulation.data)
    with collected_doubts():  # ranks need fewer effective draws than a published fit
        fit = model.fit(**options, seed=rng)
    verdict = fit._verdict
    if not (ess := verdict.mixing[0].min()) >= ranked or verdict.divergences or verdict.faults:
        doubt("; ".join([f"ESS {ess:.0f}", f"{verdict.divergences} divergences", *verdict.faults]))
    true = simulation._values[truth._layout.index([row.name for row in model._layout.free])]
    found = _quantities(model, fit, simulation, true, ranked, rng)
    ranks = {
        name: (x[1:] < x[0]).sum() + rng.integers(1 + (x[1:] == x[0]).sum())
        for name, x in found.items()
    }
    return pd.DataFrame({"rank": ranks}).rename_axis("quantity")


def _quantities(
    model: StudyModel,
    fit: Fit,
    simulation: Simulation,
    true: Array,
    ranked: int,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Each as the truth, and then the draws. All are turned and labelled as one sample."""
    layout, sample, flat = model._layout, model._data, fit._run.free.reshape(-1, len(true))
    free = np.vstack([true, flat[np.linspace(0, len(flat) - 1, ranked).astype(int)]])
    posterior, start = model._posterior(sampler=model._sampler("auto"))
    values, persons = layout.complete(free), {}
    if not layout.description.classes and layout.description.latents:
        drawn = fit._scorer.drawn(sample, values[1:], rng)
        persons = {name: np.vstack([simulation.latents[name], x]) for name, x in drawn.items()}
    scorer = Scorer(layout, model._families, values[None, 1:], sample)
    logs = marginal(scorer, sample, is_summed(scorer, sample))
    likelihood = np.array([logs(own).sum() for own in values])
    free = relabelled(posterior, facing_forward(posterior, start, free, persons), {})
    values, names = layout.complete(free), [row.name.lstrip("_") for row in layout.free]
    found = {name: values[:, layout.slots.get(name, slot)] for slot, name in enumerate(names)}
    found |= {f"{name} of the first person": x[:, 0] for name, x in persons.items()}
    return found | {LIKELIHOOD: likelihood}
