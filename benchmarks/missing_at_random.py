"""Missing-data mechanisms that depend on observed responses alone, and booklet designs."""

import numpy as np
import pandas as pd
from scipy.special import expit


def apply_skip_logic(data: pd.DataFrame, screener_count: int = 2) -> pd.DataFrame:
    """Persons who endorse none of the first ``screener_count`` items skip the rest."""
    data = data.astype(float)
    skips = data.iloc[:, :screener_count].sum(axis=1) == 0
    data.loc[skips, data.columns[screener_count:]] = np.nan
    return data


def apply_dropout(data: pd.DataFrame, cutoffs: list[float]) -> pd.DataFrame:
    """Persons whose value in column n is below ``cutoffs[n]`` have no later values."""
    data = data.astype(float)
    for index, cutoff in enumerate(cutoffs):
        data.loc[data.iloc[:, index] < cutoff, data.columns[index + 1 :]] = np.nan
    return data


def apply_booklets(data: pd.DataFrame, block_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Each person gets two of ``block_count`` blocks of adjacent items at random."""
    blocks = np.arange(data.shape[1]) * block_count // data.shape[1]
    ranks = rng.random((len(data), block_count)).argsort(axis=1)
    return data.where(ranks[:, blocks] < 2)


def apply_adaptive_test(
    data: pd.DataFrame,
    slopes: np.ndarray,
    difficulties: np.ndarray,
    test_length: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each next item is one of the five most informative under the 2PL at the interim EAP."""
    nodes = np.linspace(-4, 4, 41)
    persons = np.arange(len(data))
    responses = data.to_numpy()
    node_probabilities = expit(slopes[:, None] * (nodes - difficulties[:, None]))
    posterior = np.tile(np.exp(-(nodes**2) / 2), (len(data), 1))
    administered = np.zeros(data.shape, bool)
    for _ in range(test_length):
        estimates = posterior @ nodes / posterior.sum(axis=1)
        probabilities = expit(slopes * (estimates[:, None] - difficulties))
        information = np.where(administered, -1, slopes**2 * probabilities * (1 - probabilities))
        items = np.argsort(-information, axis=1)[persons, rng.integers(5, size=len(data))]
        administered[persons, items] = True
        correct = responses[persons, items, None] == 1
        posterior *= np.where(correct, node_probabilities[items], 1 - node_probabilities[items])
    return data.where(administered).dropna(axis=1, how="all")
