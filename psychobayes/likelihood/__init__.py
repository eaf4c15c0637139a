"""Sum the persons out of the likelihood. Arrays in, arrays out."""

import math
from typing import Any

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.likelihood.discrete.latent_model import Support, supports
from psychobayes.likelihood.gaussian.likelihood import Normal
from psychobayes.likelihood.joint.likelihood import Joint, everyone
from psychobayes.likelihood.population import Population, populations
from psychobayes.likelihood.quadrature.likelihood import Grid
from psychobayes.likelihood.quadrature.per_trait import Blocked
from psychobayes.likelihood.quadrature.rule import MAX_DIMENSIONS, MAX_NODES, Nodes, suited_nodes
from psychobayes.likelihood.quadrature.two_tier import general_traits
from psychobayes.likelihood.ram_model import System, systems
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.spec import Description, Layout
from psychobayes.spec.families import Families

__all__ = [
    "MAX_NODES",
    "Blocked",
    "Grid",
    "Integrator",
    "Joint",
    "Nodes",
    "Normal",
    "Population",
    "Support",
    "System",
    "grid_cost",
    "integrator_for",
    "is_simple",
    "obstacle",
    "populations",
    "supports",
    "systems",
]

# Each has `sample` and `inputs`, the call values -> (log-likelihood, gradient), and the methods
# `log_likelihoods` and `refined`.
type Integrator = Grid[Any] | Normal | Blocked | Joint


def obstacle(description: Description) -> str | None:
    """Why the persons cannot be summed out, if they cannot."""
    items, traits = description.items.values(), general_traits(description)
    has_unknown_products = description.products and not description.products_observed
    reasons = {
        "a product of latent or incomplete variables": has_unknown_products,
        "discrete items in clusters": items and description.cluster,
        "reports of an unseen answer": any(item.source for item in items),
        "an item that depends on a column": any(
            set(i.nodes) - {*description.latents} for i in items
        ),
        f"{len(traits)} traits, where a grid holds {MAX_DIMENSIONS}": len(traits) > MAX_DIMENSIONS,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def is_simple(description: Description) -> bool:
    """Whether each item has one trait and nothing else, and the model has no equations."""
    plain = all(len(item.nodes) == 1 for item in description.items.values())
    return bool(
        plain and description.traits and not (description.structured or description.classes)
    )


def grid_cost(layout: Layout, families: Families, sample: Sample, values: Array) -> float:
    """Roughly, the time of an effective draw on the grid, over that with the persons sampled."""
    description = layout.description
    dimensions = len(general := general_traits(description)) + (general != description.traits)
    if dimensions < 2 or description.classes:
        return 0.0
    try:
        nodes = _nodes(layout, families, sample, values)
    except ModelError:  # too many nodes
        return math.inf
    points = (9 / nodes.spacing) ** dimensions
    categories = sum(len(item.coding.labels) for item in description.items.values())
    rows = len(sample) if description.structured else len(distinct_rows(sample.codes)[0])
    each = 25 * categories + rows * (
        0.3 + 0.03 * len(description.items) + 12 * description.structured
    )
    each /= 1 + 3 * sample.weighted  # with weights, only the grid is exact
    return points * each / (200 * sample.counts @ (sample.codes >= 0).sum(axis=1) + 4e6)


def integrator_for(
    layout: Layout, families: Families, sample: Sample, values: Array, sampler: str = "auto"
) -> Integrator:
    """The integrator that applies, ready for parameters near these values."""
    description = layout.description
    reason = obstacle(description)
    if sampler == "blocked" or (reason and sampler != "joint" and is_simple(description)):
        return Blocked(populations(layout, families), sample, values)
    if reason or sampler == "joint":
        return Joint(layout, families, everyone(layout, sample))
    if not description.items and description.classes is None:
        return Normal(layout, sample)
    nodes = _nodes(layout, families, sample, values)
    if description.classes:
        return Grid.of_classes(layout, supports(layout, families), sample, nodes)
    if nodes.dimensions < len(description.traits):
        return Grid.of_tiers(layout, families, sample, nodes)
    return Grid.of_traits(populations(layout, families), sample, nodes)


def _nodes(layout: Layout, families: Families, sample: Sample, values: Array) -> Nodes:
    traits, groups = general_traits(layout.description), layout.description.groups
    own = [Population(layout, families, group, traits) for group in groups if traits]
    return suited_nodes(own, values, distinct_rows(sample.codes >= 0)[0])
