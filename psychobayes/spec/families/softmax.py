"""Families whose category probabilities are a softmax: partial credit and nominal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array, Namespace, Tensor
from psychobayes.errors import DataError
from psychobayes.spec import Description, Formula, Item, Prior, Term, name_of
from psychobayes.spec.families.base import ItemSummary, item_row
from psychobayes.spec.families.linear import LinearFamily


def _residuals(table: Array, weights: Array) -> Array:
    """The derivative of ``sum(weights * table)`` by the softmax's logits."""
    return weights - weights.sum(axis=0) * np.exp(table)


class GPCM(LinearFamily):
    """Muraki (1992)."""

    name = "gpcm"
    template = "log P(y = k) / P(y = k - 1) = discrimination * (theta - difficulty[k])"
    links = ("logit",)
    per_boundary = ("intercept",)

    def evaluate(
        self, xp: Namespace, linear: Tensor, p: Mapping[str, Tensor]
    ) -> tuple[Tensor, Any]:
        table = xp.log_softmax(xp.concatenate([0 * linear[:1], xp.cumsum(linear, axis=0)]))

        def pullback(weights: Array) -> dict[str, Array]:
            return {"intercept": -np.cumsum(_residuals(table, weights)[:-1], axis=0)}

        return table, pullback

    def start(self, item: Item, summary: ItemSummary) -> dict[str, Any]:
        slope = super().start(item, summary)["discrimination"] / np.sqrt(len(item.boundaries))
        return {"discrimination": slope, "intercept": np.diff(np.log(summary.shares))}


class PCM(GPCM):
    """Masters (1982)."""

    name = "pcm"
    template = "log P(y = k) / P(y = k - 1) = theta - difficulty[k]"
    unit_slope = True


class RSM(PCM):
    """Andrich (1978). The items of a module share their steps, which sum to 0."""

    name = "rsm"
    template = "log P(y = k) / P(y = k - 1) = theta - location - step[k]"
    shared_categories = True

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        steps = self._declare_steps(description, items)
        for item in items:
            self.declare_slope(description, item)
            prior = Prior("Normal", mu=0, sigma=3)
            location = description.add(item_row(item, "location", (item.name,), prior))
            for name, step in zip(self.declare_intercepts(description, item), steps):
                intercept = description[name]
                difficulty = description[str(intercept.dual)]
                difficulty.formula = Formula((Term(1, {location: 1}), Term(1, {step: 1})))
                intercept.derived, intercept.dual, difficulty.dual = True, None, None

    def _declare_steps(self, description: Description, items: Sequence[Item]) -> list[str]:
        first = items[0]
        for item in items:
            if item.coding.labels != first.coding.labels:
                raise DataError(
                    f"A rating scale has one set of categories, but {first.name!r} has "
                    f"{first.coding.labels} and {item.name!r} has {item.coding.labels}. "
                    "Give each scale its own IRT module, or use family='pcm'."
                )
        taken = any(
            row.name.startswith(name_of("step", [first.latent])[:-1]) for row in description
        )
        scale, prior = first.name if taken else first.latent, Prior("Normal", mu=0, sigma=3)
        *rows, last = (item_row(first, "step", (scale, b), prior) for b in first.boundaries)
        last.derived, last.formula = True, Formula(tuple(Term(-1, {row.name: 1}) for row in rows))
        return [description.add(row) for row in (*rows, last)]


class Nominal(LinearFamily):
    """Bock (1972). The keyed option, or else the first, is the baseline with parameters of 0."""

    name = "nominal"
    template = "P(y = k) is proportional to exp(discrimination[k] * theta + intercept[k])"
    links = ("logit",)
    per_boundary = ("discrimination", "intercept")
    ordered = False

    def evaluate(
        self, xp: Namespace, linear: Tensor, p: Mapping[str, Tensor]
    ) -> tuple[Tensor, Any]:
        table = xp.log_softmax(linear)
        return table, lambda weights: {"intercept": _residuals(table, weights)}

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        for item in items:
            slopes, intercepts = [], []
            for option, label in enumerate(item.coding.labels):
                labels = (item.name, label)
                slope = item_row(item, "discrimination", (*labels, item.latent), self.normal(2.5))
                intercept = item_row(item, "intercept", labels, self.normal(5))
                intercept.shifts[item.latent] = Formula.product(-1, {slope.name: 1})
                if option == np.argmax(item.coding.keyed):
                    slope.value = intercept.value = 0.0
                slopes.append(description.add(slope))
                intercepts.append(description.add(intercept))
            item.arguments |= {"discrimination": slopes, "intercept": intercepts}

    def start(self, item: Item, summary: ItemSummary) -> dict[str, Any]:
        baseline, logs = np.argmax(item.coding.keyed), np.log(summary.shares)
        slopes = 1.3 * (summary.means - summary.means[baseline])
        return {"discrimination": slopes, "intercept": logs - logs[baseline]}
