"""Item regressions and raters."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import psychobayes as pb
from tests.support.oracles import QUIET

LONG = pb.datasets.load("verbagg")
VERBAGG = pb.Responses.from_long(LONG, "id", "item", "r2")
FEATURES = LONG.groupby("item")[["btype", "situ", "mode"]].first()
RASCH = pb.IRT("t", VERBAGG.items, "rasch")
LINE = np.linspace(-10, 10, 801)


def lltm(formula, *more, **options):
    return pb.Model(VERBAGG, RASCH, pb.Regression(formula, **options), *more)


@pytest.mark.parametrize("items", [None, FEATURES], ids=["long data", "a frame"])
def test_the_lltm_equals_the_reference(items):
    estimate = lltm("difficulty ~ btype + situ + mode", items=items).optimize()
    assert estimate.log_likelihood == pytest.approx(-4116.613122, abs=0.01)  # lme4 2.0
    row = estimate.summary().loc["coefficient[difficulty, btype=shout]"]
    assert (row.estimate, row.se) == pytest.approx((2.041821, 0.074948), abs=1e-3)


@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
def test_nested_items_recover_their_families_and_give_mastery():
    features = pd.DataFrame({"standard": np.repeat(list("abcd"), 8)}, [f"i{n}" for n in range(32)])
    nesting = pb.Regression("difficulty ~ (1 | standard) + (1 | item)", items=features)
    design = pb.Model(None, pb.IRT("t", features.index, "rasch"), nesting)
    truth = {"variance": 1, "coefficient": 0, "sd": [1, 0.4]}
    simulation = design.simulate(
        300, truth | {"deviation[difficulty, standard]": [-1, 0, 0.5, 1]}, seed=1
    )
    model = design.with_data(simulation.data)
    fit = model.fit(chains=2, draws=400, warmup=150, **QUIET)
    table = fit.summary(["family_mean", "sd[difficulty, item]"])
    assert ((table["mean"] - simulation.parameters[table.index]).abs() < 4 * table.sd).all()
    # One person's chance, by brute force over the draws.
    draws, y, chances = fit.draws()[::2], simulation.data.iloc[0].to_numpy(), []
    for _, p in draws.iterrows():
        logits = LINE[:, None] - p[[f"difficulty[{i}]" for i in features.index]].to_numpy()
        weights = special.expit(logits * (2 * y - 1)).prod(axis=1)
        weights *= stats.norm.pdf(LINE, 0, p["variance[t]"] ** 0.5)
        chances.append(
            weights[p["family_mean[difficulty, standard, b]"] < LINE].sum() / weights.sum()
        )
    found = fit.mastery(simulation.data[:1])["standard=b"].item()
    assert abs(found - np.mean(chances)) < 4 * np.std(chances) * (2 / 400) ** 0.5 + 0.002
    with pytest.raises(pb.ModelError, match="random item effects"):
        model.optimize()


def test_scalar_invariance_shares_the_coefficients():
    names = lltm("difficulty ~ btype + (1 | item)", pb.Groups("Gender", "scalar")).parameters
    own = names.query("status == 'free'").index
    assert own[own.str.contains(r"\|")].tolist() == [
        "mean[t | M]",
        "variance[t | F]",
        "variance[t | M]",
    ]


@pytest.mark.parametrize(
    ("formula", "items", "message"),
    [
        ("difficulty ~ colour", None, "no feature 'colour'"),
        ("difficulty ~ btype", FEATURES.reset_index(), "set_index"),
        ("difficulty ~ btype + copy", FEATURES.assign(copy=FEATURES.btype), "follows from"),
        ("difficulty ~ situ", FEATURES.replace("self", None), "is empty for|categories"),
        ("difficulty ~ (situ | item)", None, r"form \(1 \| name\)"),
        ("location ~ situ", None, "rsm family"),
    ],
)
def test_bad_regressions_are_named(formula, items, message):
    with pytest.raises((pb.ModelError, pb.DataError), match=message):
        lltm(formula, items=items)


def ratings():
    rng = np.random.default_rng(0)
    rows = [
        (f"p{n}", rater) for n in range(60) for rater in rng.choice(list("xyz"), 2, replace=False)
    ]
    frame = pd.DataFrame(rows, columns=["id", "rater"])
    level = rng.normal(size=60).repeat(2) - 0.8 * (frame.rater == "x")
    for name in ("content", "style"):
        frame[name] = np.digitize(level + rng.normal(size=120), [-1, 0, 1])
    frame.loc[frame.rater == "x", "style"] = frame["style"].clip(upper=2)  # an unused category
    frame.loc[3, "content"] = np.nan
    return frame


def facets(frame, family="pcm", **options):
    data = pb.Responses.from_ratings(frame, "id", "rater", ["content", "style"], **options)
    return pb.Model(data, pb.Raters("t", ["content", "style"], family))


def test_the_facets_likelihood_equals_brute_force():
    frame = ratings()
    estimate = facets(frame).optimize()
    p, total = estimate.summary().estimate, 0
    for _, rows in frame.groupby("id"):
        weights = stats.norm.pdf(LINE, 0, p["variance[t]"] ** 0.5) * (LINE[1] - LINE[0])
        for (_, row), name in ((pair, n) for pair in rows.iterrows() for n in ("content", "style")):
            steps = [
                LINE - p[f"difficulty[{name}, {k}/{k + 1}]"] - p[f"severity[{row.rater}, t]"]
                for k in range(3)
            ]
            table = special.softmax(np.cumsum([0 * LINE, *steps], axis=0), axis=0)
            weights = weights * (1 if np.isnan(row[name]) else table[int(row[name])])
        total += np.log(weights.sum())
    assert estimate.log_likelihood == pytest.approx(total, abs=1e-3)
    severities = estimate.summary("severity").estimate
    assert (
        severities.sum() == pytest.approx(0, abs=1e-9) and severities.idxmax() == "severity[x, t]"
    )
    coded = facets(frame.fillna(9), missing={"content": 9}).optimize()
    assert coded.log_likelihood == pytest.approx(estimate.log_likelihood)


@pytest.mark.parametrize("family", ["rsm", "gpcm", "graded"])
def test_a_rater_whom_the_model_lacks_is_refused(family):
    frame = ratings()
    estimate = facets(frame, family).optimize("map")
    new = [
        pb.Responses.from_ratings(x, "id", "rater", ["content", "style"])
        for x in (frame[:2], frame[:2].assign(rater=["x", "w"]))
    ]
    pd.testing.assert_frame_equal(estimate.scores(new[0]), estimate.scores()[:1])
    with pytest.raises(pb.DataError, match="no severity for (content|style) by w"):
        estimate.scores(new[1])
