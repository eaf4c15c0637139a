"""Gives draws from PyMC's samplers the same care as our own."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from psychobayes._util.arrays import Array
from psychobayes.inference.convergence import mixing
from psychobayes.inference.convergence_report import Run, Verdict
from psychobayes.inference.density import Posterior
from psychobayes.inference.initialization import facing_forward, probes, relabelled
from psychobayes.inference.optimization.modes import find_modes
from psychobayes.inference.padded_grid import roomy_grid
from psychobayes.likelihood import Integrator, obstacle
from psychobayes.spec import Description
from psychobayes.spec.added_terms import RECORD_ATTRIBUTE, RECORD_VARIABLE, AddedTerms

_RESPONSE_VARIABLE = re.compile(r"(responses|values|answers)(_group\d+)?(_between|_of)?(_\d+)?")


def settled_grid(posterior: Posterior, start: Array) -> Integrator:
    """A grid with room to spare around the mode, since PyMC cannot refine it while sampling."""
    if not len(start):
        return posterior.likelihood.refined(posterior.values(start[None]), margin=10)
    with threadpool_limits(1):
        return roomy_grid(posterior, find_modes(posterior, start)[1])


def is_ours(tree: Any) -> bool:
    """Whether the draws come from a fit, and so already allow for weights and for the grid."""
    return tree["posterior"].attrs.get("made_by") == "psychobayes"


def read_added_terms(description: Description, tree: Any) -> AddedTerms:
    """The terms that the tree's draws were sampled with, beyond those of the description."""
    posterior = tree["posterior"]
    if RECORD_ATTRIBUTE in posterior.attrs:
        return AddedTerms.from_json(posterior.attrs[RECORD_ATTRIBUTE])
    if RECORD_VARIABLE in tree.children.get("constant_data", ()):
        record = tree["constant_data"][RECORD_VARIABLE].to_numpy()
        terms = AddedTerms.from_json(record.astype(np.uint8).tobytes())
        if not terms.unknown:
            return terms
    # Without a record, observed variables still show. A potential does not.
    observed = tree["observed_data"].data_vars if "observed_data" in tree.children else {}
    columns = {*description.items, *description.measures} if is_ours(tree) else set()
    names = [x for x in observed if x not in columns and not _RESPONSE_VARIABLE.fullmatch(x)]
    terms = AddedTerms(names, unknown=not names and not is_ours(tree))
    has_persons = bool(observed) or "person" in posterior.dims
    return replace(terms, depend_on_latents=bool(terms) and has_persons)


def find_convergence_faults(draws: Any, names: list[str]) -> list[str]:
    """The convergence checks that the named variables of a posterior dataset fail."""
    columns = []
    labels = []
    for name in names:
        if name in draws:
            values = draws[name].transpose("chain", "draw", ...).to_numpy().astype(float)
            values = values.reshape(*values.shape[:2], -1)
            # Constant elements, such as the diagonal of a correlation matrix, have no R-hat.
            columns.append(values[..., np.ptp(values, axis=(0, 1)) > 0])
            labels += [name] * columns[-1].shape[2]
    if not labels:
        return []
    statistics = mixing(np.concatenate(columns, axis=2))
    # A quantile of a discrete variable can have a constant indicator, and so no tail ESS.
    statistics[1] = np.where(np.isnan(statistics[1]), statistics[0], statistics[1])
    return Verdict(labels, statistics, 0, []).reasons


def adopt(posterior: Posterior, start: Array, run: Run, idata: Any, terms: AddedTerms) -> Any:
    """Orient the run and check its grid, in place. Returns a copy of the tree to go with it."""
    layout, tree = posterior.layout, idata.copy()
    latents, draws = layout.description.latents, tree["posterior"].to_dataset()
    marginal = obstacle(layout.description) is None and not set(latents) & set(draws.data_vars)
    if marginal and not is_ours(tree):
        grid = settled_grid(posterior, start)
        if grid.refined(probes(posterior, run.free)) is not grid:
            run.faults.append("the draws lie where the marginal form is inaccurate; use fit()")
    run.faults += find_convergence_faults(draws, terms.free_variables)
    # Added terms can break a symmetry, and added variables would have to be transformed too.
    names = {str(name) for name in draws.data_vars}
    inner = {name for name in names if name.startswith("_") or name.endswith("__")}
    discrete = layout.description.classes.variables if layout.description.classes else ()
    if not terms and names - inner <= {*layout.kinds, *latents, *discrete}:
        persons = {name: draws[name].to_numpy() for name in names & {*latents, *discrete}}
        run.free = facing_forward(posterior, start, run.free, persons)
        run.free = relabelled(posterior, run.free, persons)
        draws = draws.assign({name: draws[name].copy(data=x) for name, x in persons.items()})
    tree["posterior"] = draws.drop_vars(inner).assign_attrs({RECORD_ATTRIBUTE: terms.to_json()})
    if "constant_data" in tree.children:
        constants = tree["constant_data"].to_dataset()
        tree["constant_data"] = constants.drop_dims(f"{RECORD_VARIABLE}_dim_0", errors="ignore")
    return tree
