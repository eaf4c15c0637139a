"""Random unidimensional IRT models under complete, booklet, multistage and adaptive designs."""

import numpy as np
import pandas as pd
from scipy import special

import psychobayes as pb
from benchmarks.differential.case import Case

DESIGNS = ("complete", "booklet", "multistage", "adaptive")
FAMILIES = ("2pl", "graded", "2pl", "gpcm", "rasch", "2pl", "3pl")
MIRT_ITEM_TYPES = {"2pl": "2PL", "3pl": "3PL", "rasch": "Rasch", "graded": "graded", "gpcm": "gpcm"}
MIN_CATEGORY_COUNT = 10  # an item with a rarer category is omitted


def generate_irt(seed: int) -> Case:
    """The designs and families alternate with ``seed``. Some complete tests measure two traits."""
    rng = np.random.default_rng([2, seed])
    design = DESIGNS[seed % len(DESIGNS)]
    family = FAMILIES[seed % len(FAMILIES)]
    if family == "3pl" and design != "complete":
        family = "2pl"
    item_count = {"complete": rng.integers(8, 16), "adaptive": 36}.get(design, 24)
    person_count = 1500 if family == "3pl" else rng.choice([600, 1000])
    slopes = np.ones(item_count) if family == "rasch" else rng.lognormal(0.25, 0.25, item_count)
    difficulties = np.sort(rng.normal(0, 1, item_count).clip(-2, 2))
    theta = np.tile(rng.normal(size=(person_count, 1)), item_count)
    if design == "complete" and family != "3pl" and rng.random() < 0.5:
        second_items = rng.choice(item_count, 4, replace=False)
        theta[:, second_items] = rng.uniform(1, 2) * rng.normal(size=(person_count, 1))
    max_score = 2 if family in ("graded", "gpcm") else 1
    scores = _draw_scores(rng, family, slopes * (theta - difficulties))
    if design == "adaptive":
        observed_mask = _select_adaptively(rng, scores, max_score, slopes, difficulties)
    else:
        observed_mask = _select_blocks(rng, design, scores, max_score)
    if family not in ("rasch", "3pl") and rng.random() < 0.4:  # reverse-coded items
        reversed_items = rng.random(item_count) < 0.25
        scores[:, reversed_items] = max_score - scores[:, reversed_items]
    counts = [((scores == score) & observed_mask).sum(axis=0) for score in range(max_score + 1)]
    data = pd.DataFrame(np.where(observed_mask, scores, np.nan)).add_prefix("q")
    data = data.loc[:, np.min(counts, axis=0) >= MIN_CATEGORY_COUNT]
    module = pb.IRT("t", data.columns, family)
    return Case(design, data, [module], {"itemtype": MIRT_ITEM_TYPES[family]})


def _draw_scores(rng: np.random.Generator, family: str, logits: np.ndarray) -> np.ndarray:
    if family == "graded":
        return np.digitize(logits + rng.logistic(size=logits.shape), [-0.8, 0.8])
    if family == "gpcm":
        utilities = logits[..., None] * np.arange(3) + [0, 0.5, 0]
        return (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=-1)
    guessing = 0.2 if family == "3pl" else 0.0
    probabilities = guessing + (1 - guessing) * special.expit(logits)
    return (rng.random(logits.shape) < probabilities).astype(int)


def _select_blocks(
    rng: np.random.Generator, design: str, scores: np.ndarray, max_score: int
) -> np.ndarray:
    """Which items each person gets. The items are in order of difficulty."""
    person_count, item_count = scores.shape
    if design == "complete":
        return np.ones(scores.shape, bool)
    if design == "booklet":  # two adjacent blocks out of four
        block = rng.permutation(item_count) % 4
        return (block - rng.integers(4, size=(person_count, 1))) % 4 < 2
    is_routing = np.arange(item_count) % 4 == 1
    proportion_correct = scores[:, is_routing].mean(axis=1, keepdims=True) / max_score
    module = 3 * np.arange(item_count) // item_count
    return is_routing | (module == np.digitize(proportion_correct, [0.35, 0.65]))


def _select_adaptively(
    rng: np.random.Generator,
    scores: np.ndarray,
    max_score: int,
    slopes: np.ndarray,
    difficulties: np.ndarray,
) -> np.ndarray:
    """Twelve items, each one of the five most informative at a 2PL's interim EAP."""
    nodes = np.linspace(-4, 4, 21)
    persons = np.arange(len(scores))
    log_posterior = np.tile(-(nodes**2) / 2, (len(scores), 1))
    observed_mask = np.zeros(scores.shape, bool)
    for _ in range(12):
        eap = special.softmax(log_posterior, axis=1) @ nodes
        probabilities = special.expit(slopes * (eap[:, None] - difficulties))
        information = np.where(observed_mask, -1, slopes**2 * probabilities * (1 - probabilities))
        item = np.argsort(-information, axis=1)[persons, rng.integers(5, size=len(persons))]
        observed_mask[persons, item] = True
        logits = slopes[item, None] * (nodes - difficulties[item, None])
        log_posterior += scores[persons, item, None] * logits - max_score * np.logaddexp(0, logits)
    return observed_mask
