"""How much the posterior owes to the prior and to the likelihood (Kallioinen et al. 2024)."""

import warnings

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes._util.parallel import in_threads
from psychobayes.errors import ModelError
from psychobayes.evaluation.criteria import checked_sample, log_likelihoods
from psychobayes.evaluation.pointwise_likelihood import is_summed
from psychobayes.inference.density import JointPrior
from psychobayes.likelihood import integrator_for
from psychobayes.prediction.scoring import Scorer

_DRAWS = 500  # a chain
_NOTABLE = 0.05


def sensitivity(scorer: Scorer) -> pd.DataFrame:
    import arviz as az

    layout, values = scorer.layout, scorer.draws[:, :: -(-scorer.draws.shape[1] // _DRAWS)]
    rows = [
        row.name
        for row in layout.reported
        if row.free or layout.slots.keys() & {f"_{row.name}", f"__{row.name}"}
    ]
    flat, shape = values.reshape(-1, layout.size), values.shape[:2]
    if len(flat) < 50:
        raise ModelError(f"sensitivity() needs 50 draws or more, and there are {len(flat)}.")
    logs = {"prior": log_priors(scorer, flat), "likelihood": _total_logs(scorer, flat)}
    groups = {f"log_{name}": {"all": own.reshape(shape)} for name, own in logs.items()}
    tree = az.from_dict(groups | {"posterior": {"x": values[..., layout.index(rows)]}})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ's own
        # A power of a flat density changes nothing, and ArviZ cannot smooth its equal weights.
        found = {
            name: az.psense(tree, group=name)["x"].to_numpy() if np.ptp(own) > 1e-9 else 0.0
            for name, own in logs.items()
        }
    table = pd.DataFrame(found, pd.Index(rows, name="parameter"))
    kind = np.where(table.likelihood > _NOTABLE, "prior and data conflict", "the prior dominates")
    return table.assign(diagnosis=np.where(table.prior > _NOTABLE, kind, ""))


def log_priors(scorer: Scorer, draws: Array) -> Array:
    """Of the top-level priors, which are those to vary in a hierarchy."""
    prior, rows = JointPrior(scorer.layout), scorer.layout.rows
    top = np.array([not (row.prior and row.prior.parents) for row in rows] + [False] * 2)
    return np.array([prior.by_row(values)[top].sum() for values in draws])


def _total_logs(scorer: Scorer, draws: Array) -> Array:
    sample = checked_sample(scorer)
    if not is_summed(scorer, sample):
        sample = sample.persons()
        chunks = log_likelihoods(scorer, sample, pd.factorize(sample.clusters)[0], draws)
        return np.sum([logs[:-1].sum(axis=1) for _, logs, _ in chunks], axis=0)

    def totals(some: Array) -> list[float]:
        integrator = integrator_for(scorer.layout, scorer.families, sample, scorer.typical)
        integrator = integrator.refined(scorer.spread(4), margin=3)
        return [integrator(values)[0] for values in some]

    parts = zip(np.array_split(draws, 4))
    return np.concatenate(list(in_threads(totals, parts, sample.codes.size > 30_000)))
