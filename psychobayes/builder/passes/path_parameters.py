"""Turns the path diagram into rows, with the defaults that lavaan's sem() has."""

from collections import Counter
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product

import numpy as np

from psychobayes.builder.base import Draft
from psychobayes.builder.modules.residuals import add_covariance, relate_items
from psychobayes.builder.passes.compatibility import check_combination
from psychobayes.builder.path_model import Structure
from psychobayes.data import Measure
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.spec import Formula, Parameter, Prior, name_of


def write_rows(draft: Draft) -> None:
    description, structure = draft.description, draft.structure
    relate_items(draft)
    _model_incomplete(draft)
    _find_products(draft)
    check_combination(draft)
    description.latents, description.effects = list(structure.latents), list(structure.effects)
    description.products = dict(structure.products)
    description.linear = [
        name
        for name in description.traits
        if name in structure.effects or set(structure.indicators(name)) - structure.latents.keys()
    ]
    description.structured = _is_structured(draft)
    description.between = [
        name
        for name in [*structure.latents, *structure.observed, *structure.components.values()]
        if name in structure.between
    ]
    description.components = dict(structure.components)
    _read_measures(draft)
    description.products_observed = _are_products_observed(draft)
    _join_split_predictors(draft)
    nodes = [name for name, measure in description.measures.items() if not measure.exogenous]
    nodes += [*structure.components.values(), *structure.latents]

    for (outcome, source), (kind, value) in structure.paths.items():
        row = Parameter(kind, (outcome, source), value=value)
        if not structure.is_effect(source):  # an effect already has its outcome's units
            factors = Counter(structure.products.get(source, [source]))
            row.units = {outcome: 1} | {name: -power for name, power in factors.items()}
        description.add(row)
        if (outcome, source) in structure.small:
            draft.small[row.name] = structure.small[outcome, source]
    for node in nodes:
        _add_mean(draft, node)
    for node in nodes:
        _add_variance(draft, node)
    # A path between two variables says all that their covariance could.
    defaults = _default_covariances(structure) | (
        structure.also - set(map(frozenset, structure.paths))
    )
    defaults |= set(map(frozenset, combinations(structure.correlated, 2)))
    structure.default_covariances = defaults
    for a, b in combinations(nodes, 2):
        pair = frozenset((a, b))
        if structure.covariances.get(pair, pair in defaults):
            name = add_covariance(description, a, b)
            if pair in structure.small:
                draft.small[name] = structure.small[pair]
    _add_conventions(draft)


def _is_structured(draft: Draft) -> bool:
    description, structure = draft.description, draft.structure
    nodes = {node for item in description.items.values() for node in item.nodes}
    pairs = [*structure.paths, *(p for p, free in structure.covariances.items() if free)]
    joined = any(
        nodes & set(pair) for pair in pairs if pair in structure.paths or set(pair) - nodes
    )
    # Given the class, columns that nothing joins to a trait are independent of it.
    beside = bool(structure.observed) and description.classes is None
    others = joined or beside or bool(description.cluster) or nodes != structure.latents.keys()
    return bool(structure.products or (nodes and others))


def _model_incomplete(draft: Draft) -> None:
    """Covariates with gaps covary, and are regressed on the complete ones."""
    structure, responses = draft.structure, draft.responses
    outcomes = {outcome for outcome, _ in structure.paths} | structure.modelled
    given = {
        name: parts[0]
        for name, parts in structure.observed.items()
        if name not in outcomes and len(parts) == 1
    }
    asked = {part.column for name in structure.imputed for part in structure.observed.get(name, ())}
    gaps = []
    for name, part in given.items():
        if draft.earlier and name in draft.earlier.measures and part.column in asked:
            gaps += [name] * (not draft.earlier.measures[name].exogenous)
        elif responses and part.column in asked and np.isnan(part.read(responses)).any():
            if part.levels or (draft.classes and name in draft.classes.predictors):
                raise ModelError(
                    f"missing='model' is for numeric covariates that predict no class, unlike "
                    f"{part.column!r}. Give its gaps their own category, or use missing='drop'."
                )
            gaps.append(name)
    structure.modelled |= set(gaps)
    structure.imputed = set(gaps)
    for a, b in product(gaps, given):
        if a != b and (a in structure.between) == (b in structure.between):
            if b in gaps:
                structure.also.add(frozenset((a, b)))
            else:
                structure.add_path("coefficient", a, b)


def _find_products(draft: Draft) -> None:
    """A product of covariates is one more covariate. Any other is computed from its factors."""
    structure = draft.structure
    explained = {outcome for outcome, _ in structure.paths} | structure.modelled
    explained |= {*structure.latents, *(draft.classes.skills if draft.classes else ())}
    for name, parts in list(structure.observed.items()):
        if len(parts) > 1 and any(part.column in explained for part in parts):
            del structure.observed[name]
            names = [p.column + (f"={p.levels[p.level]}" if p.levels else "") for p in parts]
            structure.at_between = name in structure.between
            structure.products[name] = [structure.node(n, (p,)) for n, p in zip(names, parts)]
            if name in structure.droppable:
                structure.droppable.update(set(structure.products[name]) - explained)
            structure.at_between = False


def _are_products_observed(draft: Draft) -> bool:
    """Whether a linear model's products are known for every person, and in no feedback loop."""
    description = draft.description
    factors = {name for names in description.products.values() for name in names}
    if not factors or not factors <= description.measures.keys():
        return False
    if description.items or description.classes:
        return False
    for name in factors:
        measure = description.measures[name]
        if measure.exogenous or draft.responses is None:
            continue
        if np.isnan(measure.read(draft.responses)).any():
            return False
    sorter = TopologicalSorter(description.products)
    for outcome, source in draft.structure.paths:
        sorter.add(outcome, source)
    try:
        sorter.prepare()
    except CycleError:
        return False
    return True


def _read_measures(draft: Draft) -> None:
    structure, responses = draft.structure, draft.responses
    outcomes = {outcome for outcome, _ in structure.paths} | structure.modelled
    outcomes |= structure.means.keys() | structure.components.keys()
    items = {outcome for (outcome, _), (kind, _) in structure.paths.items() if kind == "loading"}
    items |= structure.profiled
    for name, parts in structure.observed.items():
        if name in outcomes and (len(parts) > 1 or parts[0].levels):
            raise ModelError(f"{name!r} is a product or a category, so it can only be a predictor.")
        if draft.classes and name in draft.classes.skills:
            middle = (len(draft.classes.variables[name]) - 1) / 2
            draft.description.measures[name] = Measure(parts, middle, middle, exogenous=True)
            continue
        if responses is not None:
            codes = responses.missing if name in items else responses.missing_by_name
            earlier = draft.earlier and draft.earlier.measures.get(name)
            parts = (
                earlier.parts
                if earlier
                else tuple(
                    replace(part, missing=codes.get(part.column, ()), item=name in items)
                    for part in parts
                )
            )
        measure = Measure(
            parts, exogenous=name not in outcomes, droppable=name in structure.droppable
        )
        if responses is not None:
            values = measure.read(responses)
            measure = measure.described(name, values, responses)
            if measure.exogenous and not measure.droppable and np.isnan(values).any():
                raise DataError(
                    f"Covariate {name!r} is missing in rows "
                    f"{listing(responses.frame.index[np.isnan(values)])}. Fill them in, leave "
                    "those persons out of the fit with missing='drop', or use missing='model'."
                )
        draft.description.measures[name] = measure


def _join_split_predictors(draft: Draft) -> None:
    """A predictor on both levels is modelled, so it must be free to go with the other predictors.

    Those with two parts covary, and are regressed on their level's covariates.
    """
    structure, measures = draft.structure, draft.description.measures
    roots = {source for _, source in structure.paths} - {outcome for outcome, _ in structure.paths}
    for level, parts in enumerate(zip(*structure.components.items())):
        split = [name for name in parts if name in roots]
        structure.also |= set(map(frozenset, combinations(split, 2)))
        for name, covariate in product(split, measures):
            if measures[covariate].exogenous and (covariate in structure.between) == level:
                structure.add_path("coefficient", name, covariate)


def _add_mean(draft: Draft, node: str) -> None:
    """A variable's intercept; its part between clusters has none of its own."""
    structure = draft.structure
    if node in structure.components.values() or node in structure.effects:
        return
    latent = node in structure.latents
    row = Parameter("mean" if latent else "intercept", (node,), value=structure.means.get(node))
    row.units, row.prior = {node: 1}, Prior("Normal", mu=0, sigma=3)
    if latent:
        row.shifts[node] = Formula.product(1, {})
    for (outcome, source), (kind, _) in structure.paths.items():
        moves = source in structure.latents and source not in structure.effects
        if outcome in (node, structure.components.get(node)) and moves:
            row.shifts[source] = Formula.product(-1, {name_of(kind, (outcome, source)): 1})
    draft.description.add(row)


def _add_variance(draft: Draft, node: str) -> None:
    structure = draft.structure
    kind = "variance" if node in structure.latents else "residual_variance"
    # For a trait in logits: a half-normal prior with scale 2.5 on the SD.
    row = Parameter(kind, (node,), prior=Prior("Gamma", alpha=0.5, beta=0.08), lower=0.0)
    row.units, row.value = {node: 2}, 1.0 if node in draft.description.noise else None
    sources = [source for outcome, source in structure.paths if outcome == node]
    loaded = [source for source in sources if structure.paths[node, source][0] == "loading"]
    sources = loaded if structure.lavaan.intersection(loaded) else sources
    if (
        node not in structure.latents
        and len(sources) == 1
        and structure.measured.get(sources[0]) == [node]
    ):
        row.value = 0.0  # a single indicator is the factor itself
    draft.description.add(row)


def _default_covariances(structure: Structure) -> set[frozenset[str]]:
    """Latent variables that nothing explains correlate, and so do the final outcomes' residuals."""
    paths = {
        pair: kind
        for pair, (kind, _) in structure.paths.items()
        if not structure.is_effect(pair[1]) and pair[0] not in structure.imputed
    }
    outcomes = {outcome for outcome, _ in paths} | structure.effects.keys()
    regressions = [pair for pair, kind in paths.items() if kind == "coefficient"]
    indicators = {outcome for (outcome, _), kind in paths.items() if kind == "loading"}
    sources = {name for _, x in regressions for name in structure.products.get(x, [x])}
    final = {outcome for outcome, _ in regressions} - sources
    roots = {
        name: set(structure.measured.get(name, ()))
        for name in structure.latents
        if name not in outcomes
    }
    # In a bifactor model, a general factor spans two or more specific ones, and none correlate.
    bifactor = set()
    for general in roots.keys() - structure.lavaan:
        level = (n for n in roots if (n in structure.between) == (general in structure.between))
        specific = [name for name in level if roots[name] and roots[name] < roots[general]]
        if len(specific) > 1:
            bifactor |= {general, *specific}
    return {
        frozenset((a, b))
        for names in (roots, final - indicators)
        for a, b in combinations(names, 2)
        if (a in structure.between) == (b in structure.between) and not {a, b} <= bifactor
    }


def _add_conventions(draft: Draft) -> None:
    """A marker or a unit variance for each scale, and then a mean of 0, highest order first."""
    structure = draft.structure
    latents = {
        name: how for name, how in structure.latents.items() if name not in structure.effects
    }
    for latent, identify in latents.items():
        first = structure.measured.get(latent, [])
        marker = identify == "marker"
        name = name_of("loading", (first[0], latent)) if marker else name_of("variance", [latent])
        draft.conventions[name] = 1.0
        if latent in structure.lavaan:
            draft.firm.add(name)
    outcomes = {outcome for (outcome, _), (kind, _) in structure.paths.items() if kind == "loading"}
    for latent in sorted(latents, key=lambda name: name in outcomes):
        name = name_of("mean", [latent])
        if latent in structure.means:
            draft.freed |= {name} if structure.means[latent] is None else set()
        else:
            draft.conventions[name] = 0.0
            draft.firm |= {name} if latent in structure.lavaan else set()
