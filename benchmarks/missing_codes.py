"""False-alarm and detection rates of the check for missing codes at the ends of a scale.

python -m benchmarks.missing_codes [replications]
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import psychobayes as pb
from psychobayes.data import infer_codings

CODE = "?x"
THRESHOLDS = np.array([-2.5, -0.8, 0.8, 2.5])
NULL_CONDITIONS: dict[str, dict] = {
    "standard": {},
    "50 persons": {"person_count": 50},
    "10,000 persons": {"person_count": 10_000},
    "skewed": {"shift": 3.0},
    "weak items": {"slopes": [0.3] * 5},
    "unrelated items": {"slopes": [0.0] * 30},
    "reversed and weak items": {"slopes": [3, -3, 2, 0.4, -0.3, 0], "shift": 1.5},
    "very strong items": {"slopes": [6] * 5, "shift": -3.0},
    "3 categories": {"thresholds": [-1, 1]},
    "two traits": {"slopes": [1.8] * 8, "design": "two traits"},
    "skip logic": {"slopes": [1.8] * 8, "design": "skip"},
    "adaptive": {"slopes": [1.8] * 20, "design": "adaptive", "person_count": 2000},
}
DETECTION_CONDITIONS: dict[str, dict] = {
    "8%, 500 persons": {},
    "8%, lowest end": {"end": "lowest"},
    "2%, 500 persons": {"rate": 0.02},
    "8%, 200 persons": {"person_count": 200},
    "8%, 100 persons": {"person_count": 100},
    "slopes of 1": {"slopes": [1.0] * 5},
    "slopes of 0.5": {"slopes": [0.5] * 5},
    "reversed items": {"slopes": [1.8, -1.8, 1.8, -1.8, 1.8]},
    "skewed toward the code": {"shift": 2.0},
    "skewed away from the code": {"shift": -2.0},
    "2 valid categories": {"thresholds": [0.0]},
    "two codes": {"code_count": 2},
    "one item": {"mechanism": "one item"},
    "habitual nonresponse": {"mechanism": "habitual"},
    "all items skipped": {"mechanism": "all items"},
}


def simulate_categories(
    rng, person_count=500, slopes=(1.8,) * 5, thresholds=THRESHOLDS, shift=0.0, design=None
):
    """Category indices from a graded response model, with -1 where an item is not given."""
    item_count = len(slopes)
    theta = rng.normal(size=(person_count, 1))
    if design == "two traits":
        theta = rng.normal(size=(person_count, 2))[:, np.arange(item_count) % 2]
    locations = shift + rng.normal(0, 1.5 if design == "adaptive" else 0.4, item_count)
    noise = rng.logistic(size=(person_count, item_count))
    codes = np.digitize(np.multiply(slopes, theta) + locations + noise, thresholds)
    if design == "skip":
        codes[codes[:, :2].sum(axis=1) < 4, 2:] = -1
    if design == "adaptive":
        codes[~select_adaptively(rng, codes, slopes[0], locations)] = -1
    return codes


def select_adaptively(rng, codes, slope, locations, test_length=6):
    """Mask of the items given: each is one of those nearest to the interim EAP."""
    nodes = np.linspace(-4, 4, 21)
    cuts = np.r_[-np.inf, THRESHOLDS, np.inf]
    linear = slope * nodes + locations[:, None, None]
    probabilities = np.diff(special.expit(cuts[:, None] - linear), axis=1)
    posterior = np.tile(np.exp(-(nodes**2) / 2), (len(codes), 1))
    is_given = np.zeros(codes.shape, bool)
    persons = np.arange(len(codes))
    for _ in range(test_length):
        eap = posterior @ nodes / posterior.sum(axis=1)
        distances = np.abs(slope * eap[:, None] + locations) + rng.random(codes.shape)
        items = np.where(is_given, np.inf, distances).argmin(axis=1)
        is_given[persons, items] = True
        posterior *= probabilities[items, codes[persons, items]]
    return is_given


def simulate_frame(rng, rate=0.0, end="highest", code_count=1, mechanism=None, **options):
    """Ordered Categoricals, in which a proportion ``rate`` of cells holds a missing code."""
    codes = simulate_categories(rng, **options)
    category_count = len(options.get("thresholds", THRESHOLDS)) + 1
    probability = np.full(codes.shape, rate)
    if mechanism == "one item":
        probability[:, 1:] = 0
    if mechanism == "habitual":
        probability[:] = rng.beta(0.2, 0.2 * (1 - rate) / rate, (len(codes), 1))
    if mechanism == "all items":
        probability[:] = rng.random((len(codes), 1)) < rate
    is_missing = rng.random(codes.shape) < probability
    codes[is_missing] = category_count + rng.integers(code_count, size=is_missing.sum())
    valid_labels = [f"level {index}" for index in range(category_count)]
    missing_labels = [f"{CODE}{index}" for index in range(code_count)] if rate else []
    columns = {
        f"q{index}": pd.Categorical.from_codes(column, valid_labels + missing_labels, ordered=True)
        for index, column in enumerate(codes.T)
    }
    if end == "lowest":
        order = missing_labels + valid_labels
        columns = {name: column.reorder_categories(order) for name, column in columns.items()}
    return pd.DataFrame(columns)


def get_flagged_labels(frame):
    """The part of the error message that lists the labels, or None if there is no error."""
    try:
        infer_codings(pb.Responses(frame), list(frame), ordered=True)
    except pb.DataError as error:
        labels, separator, _ = str(error).partition(", at the ")
        if not separator:
            raise
        return labels
    return None


def report_real_data(rng):
    """Published ratings as they are, in subsamples, and with a code in 5% of the cells."""
    bfi = pb.datasets.load("bfi").iloc[:, :25]
    frames = {f"bfi {prefix}": bfi.filter(regex=f"^{prefix}") for prefix in "ACENO"}
    frames["bfi"] = bfi
    frames["science"] = pb.datasets.load("science")
    verbagg = pb.datasets.load("verbagg")
    frames["verbagg"] = verbagg.pivot(index="id", columns="item", values="resp") + 1
    for name, frame in frames.items():
        subsamples = [frame.sample(size, random_state=rng) for size in (100, 200, 300) * 5]
        alarm_count = sum(bool(get_flagged_labels(subsample)) for subsample in subsamples)
        detected = [
            get_flagged_labels(frame.mask(rng.random(frame.shape) < 0.05, code))
            for code in (0, frame.max(axis=None) + 1)
        ]
        print(
            f"{name}: flagged {get_flagged_labels(frame)}; false alarms in {alarm_count} of "
            f"{len(subsamples)} subsamples; inserted codes detected as {detected}"
        )


def main(replication_count):
    rng = np.random.default_rng(1)
    report_real_data(rng)
    for name, options in NULL_CONDITIONS.items():
        results = [
            get_flagged_labels(simulate_frame(rng, **options)) for _ in range(replication_count)
        ]
        print(f"false alarms, {name}: {sum(map(bool, results))} of {replication_count}", flush=True)
    for name, options in DETECTION_CONDITIONS.items():
        frames = (simulate_frame(rng, **{"rate": 0.08} | options) for _ in range(replication_count))
        results = [labels for labels in map(get_flagged_labels, frames) if labels]
        exact_count = sum(CODE in labels and "level" not in labels for labels in results)
        print(f"detected, {name}: {len(results)}, of which {exact_count} name only the code")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
