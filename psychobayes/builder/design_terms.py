"""Regression terms as products of variables, and the centered, orthogonalized design."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Part, Responses
from psychobayes.spec import Description, Formula


@dataclass(frozen=True, order=True)
class Predictor:
    """A numeric variable, or the indicator of one level of a categorical variable."""

    variable: str
    level: int = 0  # 0 for a numeric variable, since the reference level has no indicator
    mean: float = field(default=0.0, compare=False)
    sd: float = field(default=1.0, compare=False)
    node: str | None = field(default=None, compare=False)  # its name in the path model, if any


@dataclass(frozen=True)
class DesignTerm:
    """A product of predictors, in sorted order, with its approximate SD after centering."""

    predictors: tuple[Predictor, ...]
    scale: float


def describe_part(part: Part, responses: Responses | None) -> Predictor:
    """The weighted mean of a column or an indicator, and its SD in the sample."""
    if responses is None:
        return Predictor(part.column, part.level)
    values = part.read(responses)
    observed_mask = ~np.isnan(values)
    weights = (responses.counts * responses.weights)[observed_mask]
    mean = np.average(values[observed_mask], weights=weights)
    counts = responses.counts[observed_mask] * (weights > 0)
    variance = np.cov(values[observed_mask], fweights=counts, ddof=0)
    return Predictor(part.column, part.level, float(mean), math.sqrt(variance) or 1.0)


def describe_person_terms(
    description: Description, responses: Responses | None
) -> dict[str, DesignTerm]:
    """The term that each node of the path model stands for."""
    simple = {
        name: Predictor(name, node=name)
        for name in [*description.latents, *description.components.values()]
    }
    for name, measure in description.measures.items():
        if len(measure.parts) == 1:
            part = measure.parts[0]
            simple[name] = Predictor(part.column, part.level, measure.mean, measure.sd, name)
    predictors: dict[str, tuple[Predictor, ...]] = {name: (x,) for name, x in simple.items()}
    described = {(predictor.variable, predictor.level): predictor for predictor in simple.values()}
    for name, measure in description.measures.items():
        for part in measure.parts:
            if (part.column, part.level) not in described:
                described[part.column, part.level] = describe_part(part, responses)
        predictors[name] = tuple(described[part.column, part.level] for part in measure.parts)
    for name, nodes in description.products.items():
        predictors[name] = tuple(predictor for node in nodes for predictor in predictors[node])
    return build_terms(predictors)


def build_terms(predictors: Mapping[str, tuple[Predictor, ...]]) -> dict[str, DesignTerm]:
    """A predictor counts by its SD if a lower-order term absorbs its mean, else by its RMS."""
    available = {(), *(tuple(sorted(product)) for product in predictors.values())}
    terms = {}
    for name, unsorted in predictors.items():
        product = tuple(sorted(unsorted))
        scale = 1.0
        for index, predictor in enumerate(product):
            is_centered = product[:index] + product[index + 1 :] in available
            scale *= predictor.sd if is_centered else math.hypot(predictor.mean, predictor.sd)
        terms[name] = DesignTerm(product, scale)
    return terms


def expand_centered_terms(
    terms: Sequence[DesignTerm], get_center: Callable[[Predictor], Formula]
) -> list[dict[int, Formula]]:
    """For each term, its coefficient as a linear combination of those of the centered terms.

    For example, c (x - mx)(z - mz) adds -c mz to the coefficient of x and -c mx to that of z.
    """
    indices = {term.predictors: index for index, term in enumerate(terms)}
    weights: list[dict[int, Formula]] = [{} for _ in terms]
    for source, term in enumerate(terms):
        for retained_mask in itertools.product((True, False), repeat=len(term.predictors)):
            target = indices.get(tuple(itertools.compress(term.predictors, retained_mask)))
            if target is None:
                continue
            weight = Formula.product(1, {})
            for predictor, is_retained in zip(term.predictors, retained_mask):
                if not is_retained:
                    weight = weight * get_center(predictor) * -1.0
            weights[target][source] = weights[target].get(source, Formula(())) + weight
    return [{index: weight for index, weight in row.items() if weight.terms} for row in weights]


def whiten_indicators(terms: Sequence[DesignTerm]) -> list[tuple[list[int], Array]]:
    """Each set of terms that differ only in their levels, with the matrix that decorrelates it.

    If the coefficients are this matrix times independent normal variables, their covariance is
    proportional to the inverse of the indicators' covariance (Zellner 1986). That prior is the same
    for every choice of the reference level.
    """
    blocks = defaultdict(list)
    for index, term in enumerate(terms):
        blocks[tuple(predictor.variable for predictor in term.predictors)].append(index)
    result = []
    for indices in blocks.values():
        if len(indices) == 1:
            continue
        correlation = np.ones((len(indices), len(indices)))
        for column in zip(*(terms[index].predictors for index in indices)):
            if column[0].level:
                correlation *= _compute_indicator_correlation(column)
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        if eigenvalues[0] > 1e-9:
            scales = np.array([terms[index].scale for index in indices])
            matrix = (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T
            result.append((indices, matrix * scales / scales[:, None]))
    return result


def _compute_indicator_correlation(indicators: Sequence[Predictor]) -> Array:
    levels = np.array([indicator.level for indicator in indicators])
    root_odds = np.array([indicator.mean / indicator.sd for indicator in indicators])
    return np.where(levels == levels[:, None], 1.0, -np.outer(root_odds, root_odds))


def compute_design_transform(terms: Sequence[DesignTerm]) -> Array:
    """The matrix B, shape (terms, terms), for which X B is the centered, orthogonalized design."""
    whitening = np.eye(len(terms))
    for indices, matrix in whiten_indicators(terms):
        whitening[np.ix_(indices, indices)] = matrix
    centering = np.zeros((len(terms), len(terms)))
    expansion = expand_centered_terms(terms, lambda predictor: Formula.product(predictor.mean, {}))
    for target, weights in enumerate(expansion):
        for source, weight in weights.items():
            centering[target, source] = weight.terms[0].coefficient
    return centering @ whitening
