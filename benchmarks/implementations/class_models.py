"""What the peers' class models share: a design that is as small as ours, and a good start."""

import numpy as np
from scipy.special import softmax

CLASSES, CATEGORIES = 4, 4
LOGIT_SD, PRIOR_PERSONS = 2.5, 16  # the default priors of psychobayes


def one_hot(responses: np.ndarray) -> np.ndarray:
    return np.eye(CATEGORIES)[responses].reshape(len(responses), -1)


def rough_classes(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares and probabilities by EM. From one start, all of a peer's chains keep one labelling."""
    y, rng, found = one_hot(responses), np.random.default_rng(0), []
    for _ in range(5):
        members = rng.dirichlet(np.ones(CLASSES), len(y))
        for _ in range(60):
            counts = (members.T @ y + 1).reshape(CLASSES, -1, CATEGORIES)
            shares, chances = members.mean(axis=0), counts / counts.sum(axis=-1, keepdims=True)
            joint = y @ np.log(chances).reshape(CLASSES, -1).T + np.log(shares)
            members = softmax(joint, axis=1)
        found.append((np.logaddexp.reduce(joint, axis=1).sum(), shares, chances))
    return max(found, key=lambda fit: fit[0])[1:]


def design(q_matrix: np.ndarray, family: str) -> tuple[np.ndarray, np.ndarray]:
    """Each distinguishable profile's state on each item, and the prior counts of their shares.

    In the DINA a state is 0 or 1. In the LCDM, of items with at most two attributes, it is 0 for
    none, 1 or 2 for one of two, and 3 for all.
    """
    profiles = np.indices([2] * q_matrix.shape[1]).reshape(q_matrix.shape[1], -1).T
    held = profiles @ q_matrix.T
    states = 1 * (held == q_matrix.sum(axis=1))
    if family == "lcdm":
        states = np.where(states, 3, held * (1 + profiles[:, q_matrix.argmax(axis=1)]))
    states = np.unique(states, axis=0)
    counts = np.full(len(states), min(1, PRIOR_PERSONS / len(states)), float)
    counts[-1] = 1
    return states, counts
