"""The two forms of a model: persons summed out, or kept as variables."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from psychobayes._util.arrays import Array, Tensor
from psychobayes.data import MISSING, Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood import Integrator, Population, Support, System
from psychobayes.likelihood.item_blocks import ItemSet, item_sets
from psychobayes.pymc_backend.export.linear import by_member, linear_group
from psychobayes.pymc_backend.export.ops import TENSOR, MarginalLikelihood
from psychobayes.pymc_backend.export.point_converter import Origin, group_tag
from psychobayes.pymc_backend.export.variables import parameter_values
from psychobayes.spec import Layout
from psychobayes.spec.families import Families
from psychobayes.spec.families.base import IMPOSSIBLE


def marginal_model(
    layout: Layout, families: Families, integrator: Integrator, start: Array
) -> pm.Model:
    origin = Origin(layout, families, integrator.sample, start, integrator)
    with pm.Model() as model:
        values = parameter_values(layout, start, origin.pieces)
        pm.Potential("responses", MarginalLikelihood(integrator)(values)[0])
    return _marked(model, origin)


def _marked(model: pm.Model, origin: Origin) -> pm.Model:
    origin.names, model.psychobayes = set(model.named_vars), origin
    return model


def sampled_model(layout: Layout, families: Families, sample: Sample, start: Array) -> pm.Model:
    """Each latent variable runs along ``person``, and the responses are observed."""
    if sample.weighted:
        raise ModelError(
            "Sampling weights apply to each person's marginal likelihood, which the sampled form "
            "does not have. Use to_pymc('marginal')."
        )
    sample, description = sample.persons(), layout.description
    origin = Origin(layout, families, sample, start, None)
    plain = sample.index.is_unique and sample.index.nlevels == 1
    with pm.Model(coords={"person": list(sample.index if plain else range(len(sample)))}) as model:
        values = parameter_values(layout, start, origin.pieces)
        theta = pt.zeros((len(description.latents), len(sample)))
        cells, each = pt.zeros(len(sample), int), len(description.class_labels) or 1
        for known in range(len(description.groups) // each):
            rows, tag = np.flatnonzero(sample.groups == known), group_tag(description, known)
            groups, own = description.groups[known * each : (known + 1) * each], sample.take(rows)
            member = np.zeros(len(rows), int)  # each person's place among `groups`
            skills: dict[str, Tensor] = {}
            if description.classes:
                drawn = _classes(
                    layout, support := Support(layout, families, known), values, own, tag
                )
                skills = {x: pt.as_tensor(support.cells[x])[drawn] for x in description.predicting}
                cells, member = cells[rows].set(drawn), drawn if each > 1 else member
            apart = bool(description.traits) and not description.structured
            systems = [System(layout, group) for group in groups]
            if description.structured or not all(
                m.exogenous for m in description.measures.values()
            ):
                x = linear_group(layout, systems, member, values, own, tag, skills)
                axes = systems[0].nodes
                theta = theta if apart else theta[:, rows].set(x[systems[0].latents])
            if apart:
                populations = [Population(layout, families, group) for group in groups]
                x, axes = _traits(populations, member, values, len(rows), tag), description.traits
                theta = theta[:, rows].set(x)
            if apart or description.structured:
                sets = [item_sets(layout, families, group, axes) for group in groups]
                _answers(layout, sets, member, values, x, own, tag)
        for n, name in enumerate(description.latents):
            pm.Deterministic(name, theta[n], dims="person")
        for name, codes in description.classes.codes().items() if description.classes else ():
            pm.Deterministic(name, pt.as_tensor(codes)[cells], dims="person")
    return _marked(model, origin)


def _counted(layout: Layout, sample: Sample) -> Array:
    """The codes of the persons who are in the fit."""
    return np.where(layout.description.dropped(sample)[:, None], MISSING, sample.codes)


def _classes(layout: Layout, support: Support, values: Tensor, sample: Sample, tag: str) -> Tensor:
    """Add each person's cell, and the answers that depend on it alone."""
    logits = pt.log(support.structure.probabilities(values, TENSOR))[support.factors].sum(axis=0)
    if len(support.predictors):
        x = np.nan_to_num(sample.values[:, support.predictors] - support.centre)
        logits = logits + x @ values[support.coefficients] @ support.design[:, support.classes]
    cells = pm.Categorical(f"_cell{tag}", logit_p=logits, shape=len(sample))
    flat, codes = support.items.probabilities(values, TENSOR), _counted(layout, sample)
    items = layout.description.items.values()
    sizes = np.array([len(item.coding.labels) * bool(item.table) for item in items])
    for size in np.unique(sizes[sizes > 0]):
        person, item = np.nonzero((codes >= 0) & (sizes == size))
        rows = support.rows[item, :size] - support.first_row
        classes = pt.as_tensor(support.classes)[cells[person]]
        chances = flat[pt.as_tensor(support.responses)[rows, classes[:, None]]]
        pm.Categorical(f"answers{tag}_of_{size}", chances, observed=codes[person, item].astype(int))
    return cells


def _traits(
    populations: list[Population], member: Tensor, values: Tensor, count: int, tag: str
) -> Tensor:
    first, placed = populations[0], []
    z = pm.Normal(f"_z{tag}", shape=(first.dimensions, count))
    for population in populations:
        covariance = values[population.covariance]
        factor = (
            pt.sqrt(covariance)
            if first.dimensions == 1
            else pt.linalg.cholesky(covariance, on_error="nan")
        )
        placed.append(values[population.mean][:, None] + factor @ z)
    return by_member(placed, member)


def _answers(
    layout: Layout,
    every: list[list[ItemSet]],
    member: Tensor,
    values: Tensor,
    x: Tensor,
    sample: Sample,
    tag: str,
) -> None:
    """Add one known group's answers. A category that is only reported is summed out."""
    description, codes = layout.description, _counted(layout, sample)
    items = list(description.items.values())
    for n, sets in enumerate(zip(*every)):
        own, names = codes[:, sets[0].columns], [items[k].name for k in sets[0].columns]
        reports = [(k, item) for k, item in enumerate(items) if item.source in names]
        person, item = np.nonzero((own >= 0) | bool(reports))
        copies = item + own.shape[1] * member[person]
        table = ItemSet.joined(sets).cells(TENSOR, values, x, person, copies)
        name, seen = f"responses{tag}" + f"_{n + 1}" * (len(every[0]) > 1), own[person, item]
        if not reports:
            pm.Categorical(name, logit_p=table.T, observed=seen.astype(int))
            continue
        possible = (seen < 0) | (seen == np.arange(len(sets[0].rows))[:, None])
        table = table + np.where(possible, 0, IMPOSSIBLE)
        for column, report in reports:
            shown = codes[person, column]
            cells = np.flatnonzero((item == names.index(str(report.source))) & (shown >= 0))
            logs = pt.special.log_softmax(
                values[layout.report_slots(report)[sample.groups[0]]], axis=1
            )
            table = table[:, cells].inc(logs[:, shown[cells].astype(int)])
        pm.Potential(name, pt.logsumexp(table, axis=0).sum())
