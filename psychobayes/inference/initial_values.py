"""Starting values from simple statistics. They also say which way each trait points."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError, listing
from psychobayes.inference.density import Chart, JointPrior
from psychobayes.inference.identification import check_identified
from psychobayes.inference.initial_covariances import check_covariances, repair_covariances
from psychobayes.inference.optimization.one_factor import (
    fit_one_factor,
    select_rows,
    standardize_columns,
)
from psychobayes.likelihood import obstacle, populations, systems
from psychobayes.likelihood.item_blocks import ItemSet
from psychobayes.likelihood.joint.recursive_solver import in_order
from psychobayes.likelihood.quadrature.rule import check_dimensions
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec import Item, Layout
from psychobayes.spec.families import Families, family_of
from psychobayes.spec.families.base import ItemSummary
from psychobayes.spec.parameters import PRIOR_FORM_PREFIX


def starting_values(layout: Layout, families: Families, sample: Sample | None) -> Array:
    """A value for each free parameter, within its limits and order."""
    guesses: dict[str, float] = {}
    groups = layout.description.groups
    for item, latent, summary in _summaries(layout, families, sample):
        family = family_of(item, families)
        own = family.start(item, summary)
        if family.compensatory and "discrimination" in own:
            traits = set(item.nodes) & set(layout.description.latents) - set(
                layout.description.effects
            )
            own["discrimination"] = own["discrimination"] / len(traits) ** 0.5
        for kind, guess in own.items():
            slope = kind == "discrimination"
            names = np.ravel(item.slope(latent) if slope else item.arguments.get(kind, []))
            for name, value in zip(names, np.broadcast_to(guess, names.shape)):
                if slope or latent == item.latent:
                    guesses |= {layout.description.in_group(name, g): value for g in groups}
    for latent in layout.description.traits:
        _follow_marker(layout, latent, guesses)
    guesses |= {row.name: row.start for row in layout.free if row.start is not None}
    return repair_covariances(layout, _complete(layout, guesses))


def _follow_marker(layout: Layout, latent: str, guesses: dict[str, float]) -> None:
    """The guesses are for a variance of 1. Give them the scale and direction of a fixed slope."""
    rows = [
        row for row in layout.description if row.units.get(latent) == -1 and row.name in guesses
    ]
    fixed = [row for row in rows if row.value]
    if len(fixed) == len(rows) or not fixed or latent in layout.description.linear:
        return
    guess = np.mean([guesses[row.name] / (row.value or 1) for row in fixed])
    sd = float(np.copysign(max(abs(guess), 0.2), guess))
    guesses |= {row.name: guesses[row.name] / sd for row in rows}
    guesses |= {r.name: sd**2 for r in layout.free if (r.kind, r.labels) == ("variance", (latent,))}


def check_model(layout: Layout, families: Families, sample: Sample | None, start: Array) -> None:
    """Refuse what only shows once there are values: bad orders, families and directions."""
    description, values = layout.description, layout.complete(start)
    check_covariances(layout, values)
    if description.traits:
        check_dimensions(description.traits, len(description.class_labels))
        for items in populations(layout, families)[0].sets:
            if items.family.name in families:
                _check_family(items, values)
    if reason := obstacle(description):
        if description.classes:
            raise ModelError(f"Classes need the persons summed out, which rules out {reason}.")
        for system in systems(layout):
            in_order(system, layout.constants != 0)
    if sample is not None and description.traits:
        _check_directions(layout, families, sample)
    if sample is not None and layout.free:
        check_identified(layout, families, sample, start)


def _check_family(items: ItemSet, values: Array) -> None:
    with np.errstate(all="ignore"):
        table = np.exp(
            items.table(values, np.tile(np.linspace(-2, 2, 5), (items.nodes.max() + 1, 1)))
        )
    if table.shape != (*items.rows.shape, 5) or not np.allclose(table.sum(axis=0), 1):
        raise ModelError(
            f"Family {items.family.name} must return {len(items.rows)} probabilities, one for each "
            "category, that are positive and sum to 1."
        )


def _check_directions(layout: Layout, families: Families, sample: Sample) -> None:
    """Speak up where an item runs against the others but its slope must be positive."""
    description = layout.description
    names = {item.name: item.slope(item.latent) for item in description.items.values()}
    slopes = {
        item: description.source(description.in_group(name, description.groups[0]))
        for item, name in names.items()
        if isinstance(name, str)
    }
    positive = {item: row for item, row in slopes.items() if row.free and row.bounds[0] >= 0}
    answered = dict(zip(description.items, sample.counts @ (sample.codes >= 0))) if positive else {}
    against = [
        item.name
        for item, latent, summary in (_summaries(layout, families, sample) if positive else ())
        if item.name in positive
        and latent == item.latent
        and summary.correlation * answered[item.name] ** 0.5 < -3
    ]
    problem = f"Items {listing(against)} run against the others, but their slopes are kept positive"
    mend = "Reverse them with categories=, or correct their key."
    if any((prior := positive[item].prior) and prior.support[0] < 0 for item in against):
        raise ModelError(f"{problem} by a prior or constraint on their difficulties. {mend}")
    if against:
        warnings.warn(f"{problem} by their prior. {mend}", stacklevel=5)


def _summaries(
    layout: Layout, families: Families, sample: Sample | None
) -> Iterator[tuple[Item, str, ItemSummary]]:
    everything = list(layout.description.items.values())
    patterns, weights = np.zeros((0, len(everything)), np.int8), np.zeros(0)
    if sample is not None and layout.description.traits:
        patterns, position = distinct_rows(sample.codes)
        weights = np.bincount(position, sample.frequencies)
    for latent in (t for t in layout.description.traits if t not in layout.description.effects):
        columns = [n for n, item in enumerate(everything) if latent in item.nodes]
        items = [everything[n] for n in columns]
        ordered = [family_of(item, families).ordered for item in items]
        summaries = _summarize(items, ordered, patterns[:, columns], weights)
        yield from ((item, latent, summary) for item, summary in zip(items, summaries))


def _summarize(
    items: list[Item], ordered: list[bool], codes: Array, weights: Array
) -> list[ItemSummary]:
    observed = codes >= 0
    counts = [
        np.bincount(column + 1, weights, len(item.coding.labels) + 1)[1:] + 0.5
        for item, column in zip(items, codes.T)
    ]
    # Unordered options without a key are scored by position or by popularity: whichever coheres.
    candidates = []
    rows = select_rows(len(codes))
    for popular in (False, True) if not all(ordered) else (False,):
        scores = codes.astype(float)
        for n, item in enumerate(items):
            if not ordered[n] and (item.coding.key or popular):
                right = item.coding.keyed if item.coding.key else counts[n] == counts[n].max()
                scores[:, n] = np.asarray(right)[codes[:, n]]
        solutions = fit_one_factor(scores[rows], observed[rows], weights[rows])
        candidates.append((solutions, scores))
    solutions, scores = max(candidates, key=lambda candidate: candidate[0].gain)
    z = standardize_columns(scores, observed, weights)
    # These values also orient the trait. An item that loads only in a secondary solution takes
    # its values from there, so that each of the competing maxima has a clear orientation.
    strengths = np.abs(solutions.loadings)
    strengths[:, 0] *= 2
    rest = solutions.compute_rest_scores(z, observed, 0)
    for index in range(1, strengths.shape[1]):
        columns = strengths.argmax(axis=1) == index
        rest[:, columns] = solutions.compute_rest_scores(z, observed, index)[:, columns]
    rest = standardize_columns(rest, observed, weights)
    correlations = weights @ (z * rest) / np.maximum(weights @ observed, 1e-12)
    # Under routing, an item's respondents differ from the population, by minus its intercept.
    shifts = np.where(ordered, solutions.intercepts[:, 0].clip(-2, 2), 0)
    return [
        ItemSummary(
            _shift_proportions(count / count.sum(), shifts[n]),
            np.bincount(codes[:, n] + 1, weights * rest[:, n], len(count) + 1)[1:] / count,
            float(correlations[n]) or 0.1,
        )
        for n, count in enumerate(counts)
    ]


def _shift_proportions(proportions: Array, shift: float) -> Array:
    """The category proportions after a normal latent response increases by ``shift`` SDs."""
    thresholds = special.ndtri(proportions.cumsum()[:-1]) - shift
    return np.diff(special.ndtr(thresholds), prepend=0, append=1)


def _complete(layout: Layout, guesses: dict[str, Any]) -> Array:
    description = layout.description
    defaults = {
        "variance": 1.0,
        "mean": 0.0,
        "correlation": 0.0,
        "covariance": 0.0,
        "step": 0.0,
        "location": 0.0,
    }

    def known(name: str) -> float:
        fixed = description.source(name).value
        return guesses.get(name, np.nan) if fixed is None else fixed

    prefixes = ("_", PRIOR_FORM_PREFIX)
    auxiliary = {prefix + name: guess for prefix in prefixes for name, guess in guesses.items()}
    guesses = auxiliary | guesses
    free = np.array([guesses.get(row.name, defaults.get(row.kind, np.nan)) for row in layout.free])
    for slot, row in enumerate(layout.free):
        if np.isnan(free[slot]) and row.formula is not None:  # the guess is of its other form
            free[slot] = np.clip(row.formula.evaluate(lambda name: known(name) or 0.1), -3, 3)
    for row in layout.free:  # a hierarchy's mean starts with one of its members
        if row.prior and row.prior.distribution == "Normal" and row.name in guesses:
            mean = row.prior.arguments.get("mu")
            if isinstance(mean, str) and description[mean].units:
                free[layout.slots[mean]] = guesses[row.name]
    if np.isnan(free).any():
        draws = JointPrior(layout).draw(np.random.default_rng(0), 101)
        free = np.where(np.isnan(free), np.median(draws, axis=0), free)
    return Chart(layout).repaired(free)
