"""Random latent class models, and a multi-start EM that shares no code with the library."""

from typing import Any

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.differential.case import Case

START_COUNT = 100
FINALIST_COUNT = 10


def generate_lca(seed: int) -> Case:
    """Two to four classes. A quarter of the models have one class more than the population."""
    rng = np.random.default_rng([3, seed])
    class_count = (2, 3, 3, 4)[seed % 4]
    true_count = class_count - int(rng.random() < 0.25 and class_count > 2)
    person_count = rng.choice([150, 400, 1000])
    category_counts = rng.choice([2, 2, 2, 3], rng.integers(class_count + 3, 9))
    shares = rng.dirichlet(np.full(true_count, 4))
    membership = rng.choice(true_count, person_count, p=shares)
    concentration = rng.choice([0.7, 1.5, 3])
    data = pd.DataFrame()
    for index, category_count in enumerate(category_counts):
        table = rng.dirichlet(np.full(category_count, concentration), true_count)
        table = 0.9 * table + 0.1 / category_count
        thresholds = table.cumsum(axis=1)[membership, :-1]
        data[f"q{index}"] = (rng.random((person_count, 1)) > thresholds).sum(axis=1)
    if rng.random() < 0.25:
        data = data.mask(rng.random(data.shape) < 0.08)
    module = pb.LatentClass("kind", data.columns, classes=class_count)
    return Case(f"{class_count} classes", data, [module], {"classes": class_count})


def fit_by_em(case: Case) -> dict[str, Any]:
    """200 iterations from each random start, and then up to 5,000 from the best of those."""
    rng = np.random.default_rng(0)
    class_count = case.peer_options["classes"]
    dummies = [pd.get_dummies(column).to_numpy(float) for _, column in case.data.items()]
    item_index = np.repeat(np.arange(len(dummies)), [block.shape[1] for block in dummies])
    same_item = (item_index[:, None] == item_index).astype(float)
    patterns, frequencies = np.unique(np.hstack(dummies), axis=0, return_counts=True)

    def iterate_em(
        tables: np.ndarray, shares: np.ndarray, iteration_count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log_likelihoods = np.full(len(tables), -np.inf)
        for _ in range(iteration_count):
            tables = tables / (tables @ same_item)
            joint = shares * np.exp(np.log(tables) @ patterns.T)
            marginal = joint.sum(axis=1, keepdims=True)
            previous = log_likelihoods
            log_likelihoods = np.log(marginal[:, 0]) @ frequencies
            expected_counts = joint * (frequencies / marginal)
            shares = expected_counts.sum(axis=2, keepdims=True) / frequencies.sum()
            tables = expected_counts @ patterns + 1e-12
            if (log_likelihoods - previous).max() < 1e-8:
                break
        return tables, shares, log_likelihoods

    tables = rng.random((START_COUNT, class_count, len(item_index)))
    shares = np.full((START_COUNT, class_count, 1), 1 / class_count)
    tables, shares, log_likelihoods = iterate_em(tables, shares, 200)
    finalists = np.argsort(-log_likelihoods)[:FINALIST_COUNT]
    log_likelihoods = iterate_em(tables[finalists], shares[finalists], 5000)[2]
    return {
        "log_likelihood": float(log_likelihoods.max()),
        "parameter_count": class_count * (len(item_index) - len(dummies) + 1) - 1,
        "status": "converged",
    }
