"""Discrete items as factor analysis has them: y > k if weights @ nodes + noise > threshold[k]."""

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.likelihood.ram_model import System
from psychobayes.spec import Item, Layout

SCALES = {"probit": 1.0, "logit": 1.702}  # the logistic ogive is within 0.01 of a normal this wide


def latent_response(
    layout: Layout, system: System, item: Item, group: str | None, values: Array
) -> tuple[Array, Array]:
    """An item's ... x nodes of weights and ... x boundaries of thresholds, for noise of variance 1.

    That is exact for a normal ogive. Leading axes are kept.
    """

    def value(name: object) -> Array:
        return values[..., layout.slots[layout.description.in_group(str(name), group)]]

    weights = np.zeros((*values.shape[:-1], len(system.between)))
    for node in item.nodes:
        weight = value(item.weights[node]) if item.weights else 1.0
        weights[..., system.place[node]] = weight * value(item.arguments["discrimination"])
    thresholds = -np.stack(list(map(value, item.arguments["intercept"])), axis=-1)
    return weights / SCALES[item.link], thresholds / SCALES[item.link]
