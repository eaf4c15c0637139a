"""Families built on P(y >= k) = F(discrimination * theta + intercept[k])."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor
from psychobayes.spec import Description, Formula, Item, Ordering, Parameter, Prior
from psychobayes.spec.families.base import ItemSummary, item_row
from psychobayes.spec.families.linear import LinearFamily
from psychobayes.spec.families.links import (
    all_between_cuts,
    between_cuts,
    linearize_with_asymptotes,
)


class TwoPL(LinearFamily):
    """Birnbaum (1968); with the probit link, Lord (1952)."""

    name = "2pl"
    template = "P(y = 1) = {F}(discrimination * (theta - difficulty))"
    ogive = True

    def evaluate(
        self, xp: Namespace, linear: Tensor, p: Mapping[str, Tensor]
    ) -> tuple[Tensor, Any]:
        below, above = self.link.log_tails(xp, linear)
        table = self.categories(xp, below, above)

        def pullback(weights: Array) -> dict[str, Array]:
            density = self.link.log_density(linear, below, above)
            gain, loss = np.exp(density - table[1:]), np.exp(density - table[:-1])
            return {"intercept": weights[1:] * gain - weights[:-1] * loss}

        return table, pullback

    def categories(self, xp: Namespace, below: Tensor, above: Tensor) -> Tensor:
        return xp.concatenate([below, above])

    def chances(self, theta: Array, p: Mapping[str, Array], items: Array) -> Array:
        return all_between_cuts(self.link.series, theta, p["discrimination"], p["intercept"], items)

    def log_chosen(self, theta: Array, p: Mapping[str, Array], items: Array, codes: Array) -> Array:
        """Only the boundaries beside each answer."""
        linear = p["discrimination"][items] * theta
        cuts = p["intercept"]
        log_cdf = self.link.log_cdf
        if len(cuts) == 1:
            return log_cdf((linear + cuts[0][items]) * (2 * codes - 1))
        far, cell = np.full((1, cuts.shape[1]), 1e4), codes * cuts.shape[1] + items
        cuts = np.concatenate([far, cuts, -far]).ravel()
        high, low = linear + cuts[cell], linear + cuts[far.size :][cell]
        # F(u) - F(v) = F(-v) - F(-u), and the lower tail keeps its digits.
        high, low = log_cdf(np.minimum(high, -low)), log_cdf(np.minimum(low, -high))
        return high + NUMPY.log1mexp(low - high)

    def linearize_chosen(
        self,
        theta: Array,
        p: Mapping[str, Array],
        items: Array,
        codes: Array,
        categories: int,
        weights: Array,
    ) -> tuple[Array, dict[str, Array]]:
        far = np.full((1, p["intercept"].shape[1]), 1e4)
        cuts = np.concatenate([far, p["intercept"], -far])
        chances, by_theta, by_slope, by_cut = between_cuts(
            self.link.series, theta, p["discrimination"], cuts, items, codes, weights
        )
        found = {"theta": by_theta, "discrimination": by_slope, "intercept": by_cut[1:-1]}
        return np.log(chances), found


class Rasch(TwoPL):
    """Rasch (1960)."""

    name = "rasch"
    template = "P(y = 1) = {F}(theta - difficulty)"
    unit_slope = True


class Graded(TwoPL):
    """Samejima (1969)."""

    name = "graded"
    template = "P(y >= k) = {F}(discrimination * (theta - difficulty[k]))"
    per_boundary = ("intercept",)
    intercept_sd = 5.0

    def categories(self, xp: Namespace, below: Tensor, above: Tensor) -> Tensor:
        # F(u) - F(v) = F(u) F(-v) (1 - odds(v) / odds(u)), which keeps its digits in both tails.
        odds = above - below
        middle = above[:-1] + below[1:] + xp.log1mexp(odds[1:] - odds[:-1])
        return xp.concatenate([below[:1], middle, above[-1:]])

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        for item in items:
            slope = self.declare_slope(description, item)
            intercepts = self.declare_intercepts(description, item)
            difficulties = [str(description[name].dual) for name in intercepts]
            if len(intercepts) > 1:
                description.orderings.append(Ordering(intercepts[::-1], intrinsic=True))
                description.orderings.append(Ordering(difficulties, slope, intrinsic=True))


class ThreePL(LinearFamily):
    """Birnbaum (1968)."""

    name = "3pl"
    template = "P(y = 1) = guessing + (1 - guessing) * {F}(discrimination * (theta - difficulty))"
    ogive = True
    asymptotes = {"guessing": Prior("Beta", alpha=5, beta=17)}

    def evaluate(
        self, xp: Namespace, linear: Tensor, p: Mapping[str, Tensor]
    ) -> tuple[Tensor, Any]:
        tails = self.link.log_tails(xp, linear)
        below, above = xp.exp(tails[0]), xp.exp(tails[1])
        guessing, slip = p["guessing"], p.get("slip", 0.0)
        wrong = (1 - guessing) * below + slip * above
        right = guessing * below + (1 - slip) * above
        probabilities = xp.maximum(xp.concatenate([wrong, right]), 1e-300)

        def pullback(weights: Array) -> dict[str, Array]:
            ratios = weights / probabilities
            by_right = ratios[1] - ratios[0]
            density = np.exp(self.link.log_density(linear, *tails))
            return {
                "intercept": by_right * (1 - guessing - slip) * density,
                "guessing": by_right * below[0],
                "slip": -by_right * above[0],
            }

        return xp.log(probabilities), pullback

    def chances(self, theta: Array, p: Mapping[str, Array], items: Array) -> Array:
        table = TwoPL(self.link).chances(theta, p, items)
        lucky = p["guessing"][items] * table[0]
        if "slip" in p:
            lucky -= p["slip"][items] * table[1]
        return table + np.array([-lucky, lucky], np.float32)

    def linearize_chosen(
        self,
        theta: Array,
        p: Mapping[str, Array],
        items: Array,
        codes: Array,
        categories: int,
        weights: Array,
    ) -> tuple[Array, dict[str, Array]]:
        slip = p.get("slip", np.zeros(len(p["guessing"])))
        parameters = np.vstack([p["discrimination"], p["intercept"], p["guessing"], slip])
        probabilities, grad_theta, grad_parameters = linearize_with_asymptotes(
            self.link.series, theta, parameters, items, codes, weights
        )
        return np.log(probabilities), {
            "theta": grad_theta,
            "discrimination": grad_parameters[0],
            "intercept": grad_parameters[1:2],
            "guessing": grad_parameters[2],
            "slip": grad_parameters[3],
        }

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        super().declare(description, items)
        for item in items:
            for kind, prior in self.asymptotes.items():
                row = item_row(item, kind, (item.name,), prior)
                row.lower, row.upper = 0.0, 1.0
                item.arguments[kind] = description.add(row)

    def start(self, item: Item, summary: ItemSummary) -> dict[str, Any]:
        guessing = min(0.2, 0.7 * summary.shares[1])
        known = (summary.shares[1] - guessing) / (1 - guessing)
        corrected = ItemSummary(np.array([1 - known, known]), summary.means, summary.correlation)
        return super().start(item, corrected) | {"guessing": guessing}


class FourPL(ThreePL):
    """Barton & Lord (1981). The upper asymptote is 1 - slip."""

    name = "4pl"
    template = (
        "P(y = 1) = guessing + (1 - guessing - slip) * {F}(discrimination * (theta - difficulty))"
    )
    asymptotes = ThreePL.asymptotes | {"slip": Prior("Beta", alpha=2, beta=28)}


class Ordinal(Graded):
    """The graded model as factor analysis writes it, with a residual variance of 1."""

    name = "ordinal"
    template = "P(y > k) = {F}(loading * theta - threshold[k])"
    links = ("probit",)

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        for item in items:
            slope = Parameter("loading", (item.name, item.latent), units={item.latent: -1})
            slope.prior = self.normal(2.5)
            item.arguments["discrimination"] = description.add(slope)
            thresholds, intercepts = [], []
            for labels in ((item.name, boundary) for boundary in item.boundaries):
                threshold = Parameter("threshold", labels, prior=self.normal(self.intercept_sd))
                threshold.shifts[item.latent] = Formula.product(1, {slope.name: 1})
                thresholds.append(description.add(threshold))
                negative = Formula.product(-1, {threshold.name: 1})
                intercept = Parameter("_intercept", labels, formula=negative, derived=True)
                threshold.formula = Formula.product(-1, {intercept.name: 1})
                intercepts.append(description.add(intercept))
            item.arguments["intercept"] = intercepts
            description.orderings.append(Ordering(thresholds, intrinsic=True))


class Conjunctive(LinearFamily):
    """Sympson (1978); Whitely (1980). A right answer needs success on each trait."""

    name = "conjunctive"
    template = "P(y = 1) = product over traits of {F}(discrimination * (theta - difficulty))"
    compensatory = False

    def evaluate(
        self, xp: Namespace, linear: Tensor, p: Mapping[str, Tensor]
    ) -> tuple[Tensor, Any]:
        below, above = self.link.log_tails(xp, linear)
        right = xp.minimum(above.sum(axis=0), -1e-300)
        wrong = xp.log1mexp(right)

        def pullback(weights: Array) -> dict[str, Array]:
            hazard = np.exp(self.link.log_density(linear, below, above) - above)
            return {"intercept": (weights[1] - weights[0] * np.exp(right - wrong)) * hazard}

        return xp.stack([wrong, right]), pullback

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        """The data say little of each part, so its priors are firmer than a whole item's."""
        scale = self.link.scale
        for item in items:
            slopes, intercepts = [], []
            for trait in item.nodes:
                part, labels = replace(item, latent=trait), (item.name, trait)
                prior = Prior("LogNormal", mu=round(0.3 - math.log(scale), 2), sigma=0.5)
                slopes.append(description.add(item_row(part, "discrimination", labels, prior)))
                prior = Prior("Normal", mu=round(1 / scale, 2), sigma=round(1.5 / scale, 2))
                intercept = item_row(part, "intercept", labels, prior)
                intercept.shifts[trait] = Formula.product(-1, {slopes[-1]: 1})
                intercepts.append(description.add(intercept))
                difficulty = item_row(part, "difficulty", labels, None)
                difficulty.formula = Formula.product(-1, {intercept.name: 1, slopes[-1]: -1})
                difficulty.derived = True
                description.add(difficulty)
            item.arguments |= {"discrimination": slopes, "intercept": intercepts}

    def start(self, item: Item, summary: ItemSummary) -> dict[str, Any]:
        each = summary.shares[1] ** (1 / len(item.nodes))
        intercept = 1.3 * math.log(each / (1 - each)) / self.link.scale
        return {"discrimination": 1.3 / self.link.scale, "intercept": intercept}
