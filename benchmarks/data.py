"""Seeded responses, simulated without psychobayes so that no contestant has its own data."""

import numpy as np
from scipy.special import expit


def simulate(family: str, persons: int, items: int, seed: int) -> np.ndarray:
    """Persons x items, coded from 0. The same seed gives the same items for any sample size."""
    rng = np.random.default_rng(seed)
    slope = rng.normal(1, 0.2, (items, 1))
    difficulty = rng.normal(0, 1, (items, 1))
    guessing = rng.beta(5, 17, (items, 1)) if family == "3pl" else 0.0
    if family == "graded":
        difficulty = difficulty + np.array([-1.5, -0.5, 0.5, 1.5])
    theta = rng.normal(size=(persons, 1, 1))
    above = guessing + (1 - guessing) * expit(slope * (theta - difficulty))
    return (rng.random((persons, items, 1)) < above).sum(axis=-1)


def simulate_factors(persons: int, seed: int) -> np.ndarray:
    """Persons x 9: three factors that correlate 0.4, each with three items that load 0.7."""
    rng = np.random.default_rng(seed)
    factors = rng.multivariate_normal(np.zeros(3), 0.4 + 0.6 * np.eye(3), persons)
    return 0.7 * factors.repeat(3, axis=1) + rng.normal(0, 0.7, (persons, 9))


def simulate_classes(persons: int, items: int, seed: int) -> np.ndarray:
    """Four classes, each of which favours one of an item's four categories."""
    rng = np.random.default_rng(seed)
    favoured = rng.permuted(np.tile(np.arange(4), (items, 1)), axis=1).T
    chances = np.array([[rng.dirichlet(2 + 6 * np.eye(4)[c]) for c in own] for own in favoured])
    members = rng.choice(4, persons, p=[0.4, 0.3, 0.2, 0.1])
    return (chances.cumsum(axis=-1)[members, :, :-1] < rng.random((persons, items, 1))).sum(axis=-1)


def simulate_ordinal(persons: int, factors: int, each: int, seed: int) -> np.ndarray:
    """Items of five categories, with loadings of 0.5 to 0.85, on factors that correlate 0.4."""
    rng = np.random.default_rng(seed)
    theta = rng.multivariate_normal(np.zeros(factors), 0.4 + 0.6 * np.eye(factors), persons)
    loadings = rng.uniform(0.5, 0.85, factors * each)
    noise = rng.normal(0, np.sqrt(1 - loadings**2), (persons, len(loadings)))
    responses = theta.repeat(each, axis=1) * loadings + noise + rng.normal(0, 0.4, len(loadings))
    return np.digitize(responses, [-1.3, -0.5, 0.3, 1.2])
