"""The responses to a set of items, given the traits; and the latent responses behind them."""

from typing import NamedTuple

import numpy as np
from scipy import special

from psychobayes._util.arrays import NUMPY, Array
from psychobayes.errors import ModelError
from psychobayes.inference.gibbs import kernels
from psychobayes.inference.gibbs.state import State, Step, Terms
from psychobayes.likelihood.item_blocks import ItemSet
from psychobayes.spec.families.linear import LinearFamily

_ASYMPTOTES = ("guessing", "slip")


class Augmented(NamedTuple):
    """By cell: a latent response is normal around the linear predictor, with this precision."""

    weights: Array
    weighted: Array  # the precision times the latent response
    counts: Array  # of lucky and unlucky guesses, then of slips and their absence; by item


class ItemTerms(Terms):
    """One term for each item in each population, and one part for each response."""

    def __init__(self, sets: list[ItemSet], codes: Array, fixed: bool) -> None:
        self.items, self.width = ItemSet.joined(sets), len(sets[0].columns)
        self.node = self.items.latent
        self.family, self.slots = self.items.family, self.items.slots
        own = codes[:, self.items.columns]
        self.persons, self._columns = map(np.ascontiguousarray, np.nonzero(own >= 0))
        self.codes = own[self.persons, self._columns].astype(np.intp)
        self.binary, self._fixed = len(self.items.rows) == 2, fixed
        self._copies: Array | None = None
        self.inputs = list(self.items.inputs.T)

    def copies(self, members: Array) -> Array:
        return self._columns + self.width * members[self.persons]

    def owners(self, state: State) -> Array:
        if self._copies is None or not self._fixed:  # only classes change
            self._copies = self.copies(state.members)
        return self._copies

    def logs(self, values: Array, nodes: Array, copies: Array) -> Array:
        return self.items.chosen(values, nodes, self.persons, copies, self.codes)

    def parts(self, state: State, values: Array) -> Array:
        return self.logs(values, state.nodes, self.owners(state))


class OgiveTerms(ItemTerms):
    """Items whose category says where a latent response lies among thresholds."""

    def __init__(self, sets: list[ItemSet], codes: Array, fixed: bool) -> None:
        super().__init__(sets, codes, fixed)
        if self.items.weights is not None:
            raise ModelError(
                "The Gibbs sampler takes items of one trait and a residual variance of 1. Use the "
                "sampler 'auto' or 'metropolis-within-gibbs'."
            )
        family = self.family
        if not (isinstance(family, LinearFamily) and family.ogive):
            raise ModelError(
                f"The {family.name} family has no latent response to draw, and so no full "
                "conditionals. Use the sampler 'metropolis-within-gibbs'."
            )
        self.link, self._ones = family.link, np.ones(len(self.codes))
        forms = [self.slots["discrimination"], *self.slots["intercept"][: self.binary]]
        self.linear = np.column_stack(forms)
        self._asymptotes = [self.slots[name] for name in _ASYMPTOTES if name in self.slots]
        if self._asymptotes:
            slots = np.repeat(self._asymptotes, 2, axis=0)
            self.counted = slots.ravel(), (np.indices(slots.shape)[0] % 2 == 1).ravel()

    def apart_from(self, form: str) -> Array:
        own = {"linear": ["discrimination", *["intercept"] * self.binary], "counted": _ASYMPTOTES}
        others = (slots for name, slots in self.slots.items() if name not in own.get(form, ()))
        return np.concatenate([np.zeros(0, np.intp), *(slots.ravel() for slots in others)])

    def offsets(self, values: Array) -> Array:
        """A binary item's intercept is part of its latent response; thresholds are not."""
        return values[self.slots["intercept"][0]] * self.binary

    def augment(self, state: State, rng: np.random.Generator) -> None:
        values, theta, items = state.values, state.nodes[self.node], self.owners(state)
        slopes, offsets = values[self.slots["discrimination"]], self.offsets(values)
        codes, counts, logit = self.codes, np.zeros(0), self.link.name == "logit"
        if self.binary and (logit or self._asymptotes):
            linear = slopes[items] * theta[self.persons] + offsets[items]
        if self._asymptotes:
            codes, counts = self._mastered(values, linear, items, rng)
        if self.binary and logit:
            weights = polya_gammas(rng, 1, linear)
            state.augmented[self.key] = Augmented(weights, codes - 0.5, counts)
            return
        cuts = np.full((len(slopes), len(self.items.rows) + 1), np.inf)
        cuts[:, 0], cuts[:, 1:-1] = -np.inf, -values[self.slots["intercept"]].T
        response, lower, upper = kernels.limits(theta, self.persons, items, codes, slopes, cuts)
        if logit:  # logistic noise is normal, given a Polya-Gamma precision
            noise = truncated_logistics(rng, lower, upper)
            weights = polya_gammas(rng, 2, noise)
            state.augmented[self.key] = Augmented(weights, weights * (response + noise), counts)
            return
        response += kernels.truncated_normals(rng, lower, upper)
        response += offsets[items]
        state.augmented[self.key] = Augmented(self._ones, response, counts)

    def _mastered(
        self, values: Array, linear: Array, items: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Whether each person knew the answer, whatever they gave (Sahu 2002; Culpepper 2016)."""
        guessing = values[self.slots["guessing"]][items]
        slip = values[self.slots["slip"]][items] if "slip" in self.slots else 0.0
        below, above = self.link.log_tails(NUMPY, linear)
        ratio = np.where(self.codes, (1 - slip) / guessing, slip / (1 - guessing))
        knew = rng.random(len(linear)) < special.expit(above - below + np.log(ratio))
        count, kind = len(self.inputs), 2 * knew + (self.codes == knew)
        counts = np.bincount(kind * count + items, minlength=4 * count)
        return knew.astype(np.intp), counts[: 2 * count * len(self._asymptotes)]

    def add_person_sums(self, state: State, sums: Array) -> None:
        weights, weighted, _ = state.augmented[self.key]
        slopes, offsets = state.values[self.slots["discrimination"]], self.offsets(state.values)
        items = self.owners(state)
        kernels.add_person_sums(self.persons, items, slopes, offsets, weights, weighted, sums)

    def quadratic(self, state: State) -> tuple[Array, Array]:
        assert self.linear is not None
        (weights, weighted, _), (count, size) = state.augmented[self.key], self.linear.shape
        theta, items = state.nodes[self.node], self.owners(state)
        sums = kernels.item_sums(theta, self.persons, items, weights, weighted, count)[:, :size]
        return sums[..., 2] - np.matvec(sums[..., :size], state.values[self.linear]), sums[
            ..., :size
        ]

    def counts(self, state: State) -> Array:
        return state.augmented[self.key].counts


def polya_gammas(rng: np.random.Generator, shape: int, tilt: Array) -> Array:
    """Devroye's method is exact, but overflows far out, where an inverse Gaussian is as exact."""
    from polyagamma import random_polyagamma

    draws = random_polyagamma(shape, tilt.clip(-100, 100), method="devroye", random_state=rng)
    if (far := np.abs(tilt) > 100).any():
        draws[far] = rng.wald(shape / (2 * np.abs(tilt[far])), shape**2 / 4)
    return draws


def truncated_logistics(rng: np.random.Generator, lower: Array, upper: Array) -> Array:
    """By inversion in the lower tail, which keeps its digits."""
    sign = np.where(lower + upper > 0, -1.0, 1.0)
    low, high = (NUMPY.log_expit(f(sign * lower, sign * upper)) for f in (np.minimum, np.maximum))
    log = high + np.log1p(rng.random(len(low)) * np.expm1(low - high))
    return sign * (log - NUMPY.log1mexp(log))


class Augment(Step):
    block = "latent responses"

    def __init__(self, terms: OgiveTerms) -> None:
        self.terms = terms
        self.update, source = {
            ("probit", True): ("truncated normal draw", "Albert 1992"),
            ("probit", False): ("truncated normal draw", "Albert & Chib 1993"),
            ("logit", True): ("Polya-Gamma draw", "Polson, Scott & Windle 2013"),
            ("logit", False): ("logistic and Polya-Gamma draws", "Polson, Scott & Windle 2013"),
        }[terms.link.name, terms.binary]
        if terms.counted is not None:
            self.update, source = f"Bernoulli and {self.update}s", f"{source}; Sahu 2002"
        self.why = f"given them, each item is a normal regression ({source})"

    def __call__(self, state: State, rng: np.random.Generator) -> float:
        self.terms.augment(state, rng)
        return 1.0
