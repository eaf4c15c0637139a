"""The record of a conditioning model that plausible values carry, so that `pool` can check it.

A term is a product of factors. A latent variable's terms are those to which the model relates it
directly: as their outcome, as their predictor, or by a covariance.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from psychobayes.data import Part, Sample
from psychobayes.data.cell_values import Answer
from psychobayes.spec import Description, Parameter
from psychobayes.spec.parameters import COVARIANCES, MEANS


class TermFactor(NamedTuple):
    """A ``"latent"`` variable, a numeric ``"column"``, a ``"cluster"`` or an ``"indicator"``.

    An indicator is 1 where the column has one of the `levels` at the indices `selected`.
    """

    kind: str
    name: str
    levels: tuple[Answer, ...] = ()
    selected: tuple[int, ...] = ()

    @classmethod
    def from_part(cls, part: Part) -> TermFactor:
        if part.levels:
            return cls("indicator", part.column, part.levels, (part.level,))
        return cls("column", part.column)


type ModelTerm = tuple[TermFactor, ...]


def build_record(description: Description, sample: Sample) -> dict[str, Any]:
    """The terms of each latent variable, and the features of the sampling design.

    The terms are one JSON string, because pandas deep-copies ``attrs`` in every operation.
    """
    design = []
    if sample.weighted:
        design.append("weights")
    if description.cluster:
        design.append("clusters")
    return {"terms": json.dumps(_find_terms(description)), "design": design}


def read_terms(record: dict[str, Any]) -> dict[str, list[ModelTerm]]:
    """The terms in a record from `build_record`, by latent variable."""
    return {
        latent: [
            tuple(
                TermFactor(kind, name, tuple(levels), tuple(selected))
                for kind, name, levels, selected in term
            )
            for term in terms
        ]
        for latent, terms in json.loads(record.get("terms", "{}")).items()
    }


def _find_terms(description: Description) -> dict[str, list[ModelTerm]]:
    skills = description.classes.skills if description.classes else ()
    terms = {name: _find_group_terms(description, name) for name in [*description.latents, *skills]}
    for row, group_factors in _find_relations(description):
        factors = [
            *_expand_node(description, row.labels[0]),
            *_expand_node(description, row.labels[-1]),
            *group_factors,
        ]
        for index, factor in enumerate(factors):
            if factor.kind == "latent" and factor.name in terms:
                terms[factor.name].append((*factors[:index], *factors[index + 1 :]))
    return {name: list(dict.fromkeys(latent_terms)) for name, latent_terms in terms.items()}


def _find_group_terms(description: Description, latent: str) -> list[ModelTerm]:
    """An indicator for each set of groups that share the mean of ``latent``."""
    rows = [row for row in description if row.kind in MEANS and row.labels == (latent,)]
    if rows:
        return [factors for _, factors in _split_by_source(description, rows) if factors]
    if description.grouping is None:
        return []
    column = description.grouping.column
    labels = description.grouping.labels
    return [(TermFactor("indicator", column, labels, (index,)),) for index in range(len(labels))]


def _find_relations(description: Description) -> Iterator[tuple[Parameter, ModelTerm]]:
    """Each coefficient or covariance that may be nonzero, with the groups in which it applies."""
    copies = defaultdict(list)
    for row in description:
        if row.kind in ("coefficient", *COVARIANCES) and len(row.labels) > 1:
            copies[row.kind, row.labels].append(row)
    for rows in copies.values():
        for row, factors in _split_by_source(description, rows):
            forms = [row.name, row.dual or row.name]
            is_zero = any(description.source(name).value == 0 for name in forms)
            if not is_zero and not _is_reduced(description, row):
                yield row, factors


def _split_by_source(
    description: Description, rows: list[Parameter]
) -> Iterator[tuple[Parameter, ModelTerm]]:
    """One of ``rows`` for each distinct parameter, and the indicator of the groups that use it."""
    grouping = description.grouping
    class_count = max(1, len(description.class_labels))
    representatives = {}
    group_indices = defaultdict(set)
    for row in rows:
        form = description[row.dual] if row.dual and description[row.dual].equal_to else row
        source = description.source(form.name).name
        representatives[source] = row
        for index, group in enumerate(description.groups):
            if row.group in description.scopes(group):
                group_indices[source].add(index // class_count)
    for source, row in representatives.items():
        selected = tuple(sorted(group_indices[source]))
        if grouping is None or len(selected) == len(grouping.labels):
            yield row, ()
        else:
            yield row, (TermFactor("indicator", grouping.column, grouping.labels, selected),)


def _is_reduced(description: Description, row: Parameter) -> bool:
    """Whether a coefficient follows from principal components, which do not span its predictor."""
    row = description.parameters.get(f"_{row.name}", row)
    if not row.derived or row.formula is None:
        return False
    sources = (description[name] for name in row.formula.inputs)
    return any(x.kind == "_effect" and x.labels[-1] == "component 1" for x in sources)


def _expand_node(description: Description, node: str) -> list[TermFactor]:
    if node in description.products:
        return [x for name in description.products[node] for x in _expand_node(description, name)]
    if node in description.measures and node not in description.predicting:
        return [TermFactor.from_part(part) for part in description.measures[node].parts]
    if description.cluster and node in description.effects and node in description.between:
        return [TermFactor("cluster", description.cluster)]
    return [TermFactor("latent", node)]
