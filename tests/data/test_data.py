"""How frames become responses: what must not change a fit, and what must be refused."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import psychobayes as pb

LSAT = pb.datasets.load("lsat7")
SCIENCE = pb.datasets.load("science")
VERBAGG = pb.datasets.load("verbagg")
LABELS = ["Never", "Seldom", "Often", "Always"]
KEY = dict(zip(LSAT, "ABCAB"))
LIKERT = [1, 2, 3, 4, 5]


def model(data, family="2pl", **reading):
    data = data if isinstance(data, pb.Responses) else pb.Responses(data, **reading)
    return pb.Model(data, pb.IRT("t", data.items, family=family))


def ml(data, family="2pl", **reading):
    return model(data, family, **reading).optimize("ml")


def sampled(data, family="2pl", **reading):
    return model(data, family, **reading).fit(seed=1, cores=1, progress=False)


def names(data, family="graded", **reading):
    return list(model(data, family, **reading).parameters.index)


def same(one, other):
    assert one.log_likelihood == pytest.approx(other.log_likelihood, abs=1e-6)
    np.testing.assert_allclose(one.scores(), other.scores(), atol=1e-4)


def refusal(call, *args, **kwargs):
    with pytest.raises(pb.DataError) as caught:
        call(*args, **kwargs)
    return str(caught.value)


def items(*columns):
    return pd.DataFrame({f"q{n}": pd.Series(column) for n, column in enumerate(columns, 1)})


def long(frame, response="resp", **reading):
    return pb.Responses.from_long(frame, "id", "item", response, **reading)


def as_options(options, key):
    """LSAT as chosen options, with the wrong ones at random."""
    rng = np.random.default_rng(1)
    wrong = {item: [option for option in options if option != key[item]] for item in key}
    return LSAT.apply(lambda y: np.where(y, key[y.name], rng.choice(wrong[y.name], len(y))))


@pytest.fixture(scope="module")
def fit():
    return sampled(LSAT)


@pytest.fixture(scope="module")
def binary():
    return ml(LSAT)


@pytest.fixture(scope="module")
def graded():
    return ml(SCIENCE, "graded")


# Codes and labels


@pytest.mark.parametrize(
    "frame",
    [
        SCIENCE - 1,
        SCIENCE.astype(str),
        SCIENCE.astype(float),
        SCIENCE.astype("Int64"),
        SCIENCE.astype("category"),
        SCIENCE.apply(lambda y: pd.Categorical.from_codes(y - 1, LABELS, ordered=True)),
        SCIENCE.apply(lambda y: pd.Categorical(5 - y, [4, 3, 2, 1], ordered=True)),
    ],
)
def test_ordinal_codes_do_not_change_the_fit(frame, graded):
    same(ml(frame, "graded"), graded)


@pytest.mark.parametrize(
    "frame",
    [
        LSAT + 1,
        2 * LSAT - 1,
        LSAT.astype(bool),
        LSAT.astype("boolean"),
        LSAT.astype(bool).astype(str),
        LSAT.set_axis(range(5), axis=1),
    ],
)
def test_binary_codes_and_column_names_do_not_change_the_fit(frame, binary):
    same(ml(frame), binary)


def test_numbered_columns_are_named_by_number():
    frame = items([0, 1, 9], [1, 0, 1], [0, 1, 1]).set_axis([1.0, 2.0, 3.0], axis=1)
    assert "difficulty[1]" in names(frame, "2pl", missing={1: 9})
    assert "title" not in refusal(pb.Responses, frame, missing={9: 9})


def test_an_unused_category_keeps_its_place_and_is_rare():
    frame = SCIENCE.assign(Work=SCIENCE["Work"].replace(3, 2))
    unused = model(frame, "gpcm", categories=[1, 2, 3, 4])
    assert list(unused.parameters.index) == names(SCIENCE, "gpcm") == names(frame, "gpcm")
    mode = unused.optimize("map").summary("intercept").iloc[:, 0]
    work = unused.simulate(4000, {**mode, "discrimination": 1}, seed=1).data["Work"]
    assert (work == 3).mean() < 0.05 < (work == 4).mean()


def test_a_gap_in_every_item_needs_declared_categories():
    frame = items(*[[1, 2, 4]] * 3)
    assert "categories=" in refusal(model, frame, "graded")
    assert "difficulty[q1, 3/4]" in names(frame, categories=[1, 2, 3, 4])


def test_text_needs_an_order_and_spelling_does_not_matter(graded):
    frame = SCIENCE.map(lambda code: LABELS[code - 1])
    assert "categories=" in refusal(model, frame, "graded")
    assert "categories=" in refusal(model, frame.astype("category"), "graded")
    frame.iloc[::2] = frame.iloc[::2].map(lambda label: label.lower() + " ")
    same(ml(frame, "graded", categories=LABELS), graded)


@pytest.mark.parametrize("categories", [set(LABELS), {"Work": set(LABELS)}, 4, "ABCD"])
def test_categories_must_be_listed_in_order(categories):
    assert "lowest first" in refusal(pb.Responses, SCIENCE, categories=categories)


def test_the_number_of_categories_is_limited():
    model(items(*[range(30)] * 3), "graded")
    message = refusal(model, items(range(31), range(30), range(30)), "graded")
    assert "'q1' has 31 categories; the limit is 30" in message


# Missing codes


@pytest.mark.parametrize("affected", [1, 3])
@pytest.mark.parametrize("codes", [[8], [9], [99], [-9], [-1], [8, 9], [-1, 9]])
@pytest.mark.parametrize(
    ("answers", "family", "key"),
    [
        ([0, 1], "2pl", None),
        ([0, 1], "gpcm", None),
        (LIKERT, "graded", None),
        ([1, 2, 3, 4], "nominal", None),
        ([1, 2, 3, 4], "2pl", {"q1": 1, "q2": 2, "q3": 3}),
        (list("ABCD"), "2pl", {"q1": "A", "q2": "B", "q3": "C"}),
    ],
)
def test_a_missing_code_is_refused_with_its_mend(answers, family, key, codes, affected):
    frame = items(*[answers + codes] * affected, *[answers] * (3 - affected))
    message = refusal(model, frame, family, key=key)
    assert "'q1'" in message and f"missing={codes}" in message
    model(frame, family, key=key, missing=codes)


def test_other_items_betray_missing_codes_that_leave_no_gap():
    frame = items(range(1, 10), range(1, 8), range(1, 8))
    assert "missing=[8, 9]" in refusal(model, frame, "graded")


@pytest.mark.parametrize("scale", [range(1, 10), range(11), range(-2, 3)])
def test_long_and_signed_scales_are_not_taken_for_missing_codes(scale):
    assert f"difficulty[q1, {scale[-2]}/{scale[-1]}]" in names(items(scale, scale, scale[:-1]))


def test_a_missing_code_is_told_from_a_signed_scale():
    frame = items(range(-2, 3), [-9, *range(-2, 3), 99], range(-2, 3))
    assert "missing=[-9, 99]" in refusal(model, frame, "graded")


@pytest.mark.parametrize("label", [9, "N/A", "Don't know"])
def test_an_ordered_categorical_does_not_hide_a_missing_code(label):
    frame = items(*[pd.Categorical([1, 2, 3, label], [1, 2, 3, label], ordered=True)] * 3)
    assert f"missing=[{label!r}]" in refusal(model, frame, "graded")
    assert names(frame, missing=[label]) == names(items(*[[1, 2, 3]] * 3))


def test_declared_missing_codes_equal_empty_cells():
    holes = np.random.default_rng(1).random(LSAT.shape) < 0.1
    empty = ml(LSAT.mask(holes))
    same(ml(LSAT.mask(holes, 9), missing=[9]), empty)
    same(ml(LSAT.astype(str).mask(holes, "."), missing=dict.fromkeys(LSAT, ".")), empty)


# Keys


def test_the_key_is_recoded_with_the_options(binary):
    key = dict(zip(LSAT, [5, 9, 11, 1, 5]))
    same(ml(as_options([1, 3, 5, 9, 11], key), key=key), binary)


def test_option_letters_match_in_any_case(binary):
    frame = as_options("ABC", KEY)
    mixed = frame.copy()
    mixed.iloc[::2] = frame.iloc[::2].map(str.lower)
    same(ml(mixed, key=pd.Series(KEY).str.lower()), binary)
    assert names(mixed, "nominal", key=KEY) == names(frame, "nominal", key=KEY)


def test_several_options_may_be_right(binary):
    frame = LSAT.assign(item1=np.where(LSAT["item1"], ["A", "C"] * 500, "B"))
    same(ml(frame, key={"item1": ["A", "C"]}), binary)


def test_the_nominal_family_keeps_the_options_and_the_key_sets_the_direction():
    frame = as_options("ABC", KEY)
    nominal = model(frame, "nominal", key=KEY)
    assert "21 free parameters" in repr(nominal)  # with the scale of the slopes
    assert nominal.optimize("ml").scores()["t"].corr(LSAT.sum(axis=1)) > 0.8


def test_a_key_that_is_no_option_is_refused():
    assert "'item1' is 'E'" in refusal(model, as_options("ABC", KEY), key=KEY | {"item1": "E"})


def test_new_data_are_scored_by_the_key(binary):
    frame = as_options("ABC", KEY)
    expected = binary.scores().iloc[[500]]
    assert_frame_equal(ml(frame, key=KEY).scores(frame.iloc[[500]]), expected, atol=1e-4)
    assert_frame_equal(binary.scores(pb.Responses(frame.iloc[[500]], key=KEY)), expected)


@pytest.mark.parametrize(
    ("answers", "mend"),
    [([1, 2, 99], "missing=[99]"), ([2, "."], "missing=['.']"), (["A", "B"], "Correct the key")],
)
def test_new_data_with_their_own_key_are_checked(fit, answers, mend):
    assert mend in refusal(
        fit.scores, pb.Responses(pd.DataFrame({"item1": answers}), key={"item1": 2})
    )


# Misread files


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a;b;w\n0;1;1\n1;0;2\n", {}, "sep=';'"),
        ("a;b;w\n0;1;1,5\n1;0;2,5\n", {}, "sep=';'"),
        ("a\tb\tw\n0\t1\t1\n1\t0\t2\n", {}, r"sep='\t'"),
        ("a;b;w\n0;1;1,5\n1;0;2,5\n", {"sep": ";"}, "decimal=','"),
        ("a;b;w\n0,0;1,0;1\n1,0;0,0;2\n", {"sep": ";"}, "decimal=','"),
        ("Spring test,,\na,b,w\n0,1,1\n1,0,2\n", {}, "title row"),
        ("Spring test\na,b,w\n0,1,1\n1,0,2\n", {}, "title row"),
    ],
)
def test_a_misread_file_has_its_cause_named(text, options, cause):
    assert cause in refusal(model, pd.read_csv(io.StringIO(text), **options), weights="w")


def test_cells_must_be_single_values():
    assert "'q1'" in refusal(model, items([[0], [1]], [0, 1], [1, 0]))


# Rows and scores


def test_results_are_indexed_as_the_input(fit):
    frame = LSAT.sample(40, random_state=1).astype(float)
    frame.iloc[3] = np.nan
    ids = [f"p{row}" for row in frame.index]
    own = model(frame.assign(id=ids), person="id").optimize("map").scores()
    assert list(own.index) == ids
    np.testing.assert_allclose(own.iloc[3], [0, 1], atol=1e-3)
    for index in (pd.Index(ids), pd.Index([7] * 40), pd.MultiIndex.from_arrays([[2, 1] * 20, ids])):
        assert fit.scores(frame.set_axis(index)).index.equals(index)
        assert fit.plausible_values(2, frame.set_axis(index), seed=1).index.equals(index)


def test_ids_may_be_a_level_of_the_index():
    frame = LSAT.set_axis(
        pd.MultiIndex.from_arrays([[1] * 1000, range(1000, 0, -1)], names=["school", "id"])
    )
    assert ml(frame).scores().index.equals(frame.index)
    assert list(ml(frame, person="id").scores().index) == list(range(1000, 0, -1))
    assert "repeats the ids 1" in refusal(pb.Responses, frame, person="school")
    assert "set_index" in refusal(pb.Responses, frame.reset_index(), person=["school", "id"])


def test_extreme_items_and_persons_get_finite_results():
    extreme = sampled(LSAT.iloc[::4].assign(easy=1, hard=0))
    summary = extreme.summary()
    assert np.isfinite(summary[["mean", "sd"]]).all(axis=None)
    assert summary.loc["intercept[easy]", "mean"] > 3 > -3 > summary.loc["intercept[hard]", "mean"]
    persons = pd.DataFrame([[0] * 7, [1] * 7], columns=[*LSAT, "easy", "hard"])
    for method in ("eap", "map", "ml", "wle"):
        scores = extreme.scores(persons, method)
        assert np.isfinite(scores[["t", "t_sd"]]).all(axis=None)
        assert scores["t"][0] < 0 < scores["t"][1]


@pytest.mark.parametrize("method", ["eap", "map", "ml", "wle"])
def test_a_score_does_not_depend_on_the_batch(fit, method):
    row = LSAT.iloc[[300]]
    expected = fit.scores(method=method).iloc[[300]]
    assert_frame_equal(fit.scores(row, method), expected)
    assert_frame_equal(fit.scores(row.iloc[:, ::-1].assign(age=30), method), expected)
    blank = fit.scores(LSAT.assign(item2=np.nan), method).iloc[[300]]
    assert_frame_equal(fit.scores(row.drop(columns="item2"), method), blank)


def test_an_unseen_category_or_a_respelt_item_is_an_error(fit):
    assert "'item3' holds 2" in refusal(fit.scores, LSAT.assign(item3=2))
    assert "'ITEM3'" in refusal(fit.scores, LSAT.rename(columns={"item3": "ITEM3"}))


# Long data


def test_long_data_equal_wide_data():
    rows = VERBAGG.sample(frac=0.9, random_state=1)
    responses = long(rows, "r2")
    assert responses.items == list(rows["item"].unique())
    assert {"Anger", "Gender"} == set(responses.columns) - set(responses.items)
    wide = rows.pivot(index="id", columns="item", values="r2")
    estimate = ml(responses, "rasch")
    assert list(estimate.scores().index) == list(rows["id"].unique())
    same(estimate, ml(wide.loc[rows["id"].unique()], "rasch"))


@pytest.mark.parametrize("by_name", [False, True])
def test_long_data_take_missing_codes_and_categories(by_name):
    labels = ["no", "perhaps", "yes"]
    rows = VERBAGG.iloc[: 316 * 4]
    text = rows.assign(resp=rows["resp"].map(labels.__getitem__).mask(rows.index % 9 == 0, "9"))
    reading = {"missing": [9], "categories": labels}
    reading = {name: {"resp": value} for name, value in reading.items()} if by_name else reading
    expected = ml(long(rows.assign(resp=rows["resp"].mask(rows.index % 9 == 0))), "pcm")
    same(ml(long(text.set_index(["id", "item"]), **reading), "pcm"), expected)


def test_long_data_refuse_repeats_and_respelt_ids():
    message = refusal(long, pd.concat([VERBAGG, VERBAGG.iloc[[1]]]))
    assert "Person 2" in message and "'S1WantCurse'" in message
    rows = pd.DataFrame({"id": ["ann", "ann ", "bo", "BO"], "item": list("abab"), "resp": 1})
    assert "'bo', 'BO'" in refusal(long, rows)
    assert len(long(rows.assign(id=["x", "x", "X", "X"]))) == 2


@pytest.mark.parametrize("slip", ["**Ann**", "<b>Ann</b>", "Ann.", "\x1b[32mAnn\x1b[0m"])
def test_a_rater_in_markup_does_not_become_another_rater(slip):
    rows = pd.DataFrame({"id": [1, 1, 2, 2], "judge": ["Ann", "Bo", slip, "Bo"], "style": 1})
    with pytest.raises(pb.DataError, match="one name spelled"):
        pb.Responses.from_ratings(rows, "id", "judge", ["style"])


def test_long_data_take_one_weight_a_person():
    rows = VERBAGG.iloc[: 316 * 4]
    wide = rows.pivot(index="id", columns="item", values="r2")
    wide["Anger"] = rows.groupby("id")["Anger"].first()
    same(ml(long(rows, "r2", weights="Anger")), ml(wide, weights="Anger"))
    assert "person 1, which has 0, 316" in refusal(long, rows.assign(w=rows.index), weights="w")


# Counts and weights


def test_counts_equal_the_expanded_data():
    patterns = LSAT.value_counts().reset_index(name="n")
    expanded = patterns.loc[patterns.index.repeat(patterns["n"]), LSAT.columns]
    short, full = sampled(patterns, counts="n"), sampled(expanded)
    assert_frame_equal(short.summary(), full.summary())
    assert_frame_equal(short.scores().loc[expanded.index], full.scores())
    assert_frame_equal(short.plausible_values(3, seed=1), full.plausible_values(3, seed=1))


@pytest.mark.parametrize(
    "output",
    [
        "item_table",
        "score_table",
        "reliability",
        "modifications",
        "sensitivity",
        "residual_correlations",
    ],
)
def test_counts_apply_in_every_table(output, fit):
    patterns = LSAT.value_counts().reset_index(name="n")
    expanded = patterns.loc[patterns.index.repeat(patterns["n"]), LSAT.columns]
    run = replace(fit._run, free=fit._run.free[:, :100], stats={})
    short, full = (
        getattr(pb.Fit(own._layout, {}, own._sample, run), output)()
        for own in (model(patterns, counts="n"), model(expanded))
    )
    assert_frame_equal(short, full)


def test_a_miskeyed_item_gets_a_negative_slope():
    key = dict(zip(LSAT, [5, 9, 11, 1, 5]))
    wrong = sampled(as_options([1, 3, 5, 9, 11], key), key=key | {"item3": 3})
    assert list(wrong.summary("discrimination").upper < 0) == [False, False, True, False, False]


def test_interleaved_groups_and_unsorted_clusters_keep_their_rows():
    data = pb.datasets.load("holzinger_swineford").assign(room=np.arange(301) // 7)
    data.index = [f"p{n}" for n in data.index]
    mixed, factor = data.sample(frac=1, random_state=0), pb.Factor("f", ["x4", "x5", "x6"])
    for module in (pb.Groups("school", "scalar"), pb.Regression("f ~ (1 | room)")):
        one, other = (
            pb.Model(own, factor, module).optimize("map").scores(conditioned=True)
            for own in (data, mixed)
        )
        assert_frame_equal(one.loc[mixed.index], other, atol=1e-4)


def test_a_pattern_that_nobody_gave_adds_no_category(graded):
    frame = pd.concat([SCIENCE.assign(n=1), SCIENCE.iloc[[0]].assign(Work=5, n=0)])
    assert names(frame, counts="n") == names(SCIENCE)
    assert ml(frame, "graded", counts="n").log_likelihood == pytest.approx(graded.log_likelihood)


def test_rescaling_weights_changes_nothing(fit):
    weights = np.random.default_rng(1).uniform(0.5, 2, 1000)
    one, other = (sampled(LSAT.assign(w=weights * scale), weights="w") for scale in (1, 1234.5))
    assert_frame_equal(one.summary(), other.summary())
    assert_frame_equal(one.scores(), other.scores())
    assert_frame_equal(sampled(LSAT.assign(w=7.3), weights="w").summary(), fit.summary())


def test_whole_weights_give_the_estimates_of_counts():
    frame = LSAT.assign(w=[1, 3] * 500)
    weighted, counted = ml(frame, weights="w").summary(), ml(frame, counts="w").summary()
    np.testing.assert_allclose(weighted.iloc[:, 0], counted.iloc[:, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("reading", "values", "cause"),
    [
        ({"counts": "w"}, [1, 1.5], "weights="),
        ({"weights": "w"}, [1, -1], "rows 1"),
        ({"weights": "w"}, [1, np.nan], "rows 1"),
        ({"weights": "w"}, [1, np.inf], "infinite"),
        ({"weights": "w"}, [1, "#DIV/0!"], "Replace it with a number"),
        ({"weights": "w"}, [0, 0], "no data"),
        ({"weights": "w", "counts": "q1"}, [1, 0], "no data"),
    ],
)
def test_bad_counts_and_weights_are_refused(reading, values, cause):
    assert cause in refusal(pb.Responses, items([0, 1], [1, 0]).assign(w=values), **reading)


@pytest.mark.parametrize(
    "stray", ["male.", "<b>male</b>", "**male**", "ma le", "male\0", "\uff4dale"]
)
def test_a_label_with_stray_marks_is_no_new_category(lsat7, stray):
    data = lsat7.assign(sex=[stray] + ["male", "female"] * 499 + ["male"])
    for module in (pb.Regression("t ~ sex"), pb.Groups("sex", equal="scalar")):
        with pytest.raises(pb.DataError, match="one label spelled in two ways"):
            pb.Model(data, pb.IRT("t", lsat7.columns), module)


def test_labels_that_differ_by_a_sign_are_categories(lsat7):
    data = lsat7.assign(grade=["A+", "A", "A-", "A*"] * 250)
    model = pb.Model(data, pb.IRT("t", lsat7.columns), pb.Regression("t ~ grade"))
    assert model.parameters.kind.eq("coefficient").sum() == 3


def test_long_data_keep_a_respelt_column_and_name_one_that_varies():
    def model(**cells):
        rows = pb.datasets.load("verbagg")
        for name, value in cells.items():
            rows.loc[0, name] = value
        data = pb.Responses.from_long(rows, "id", "item", "r2")
        formulas = map(pb.Regression, ["difficulty ~ btype", "t ~ Gender"])
        return pb.Model(data, pb.IRT("t", data.items, "rasch"), *formulas)

    assert len(model(btype=" Curse", Gender="m ").parameters) == len(model().parameters)
    with pytest.raises(
        pb.DataError, match="'btype' varies within item S1WantCurse.*'scold', 'curse'"
    ):
        model(btype="scold")
    with pytest.raises(pb.DataError, match="'Gender' varies within person 1, which has 'F', 'M'"):
        model(Gender="F")


def test_a_key_may_be_a_frame_of_one_column():
    chosen, key = pb.datasets.load("sat12"), pb.datasets.load("sat12_key")
    assert pb.Responses(chosen, key=key).key == pb.Responses(chosen, key=key["key"].to_dict()).key


def test_common_labels_that_differ_in_case_are_not_merged_unasked(lsat7):
    def model(labels):
        return pb.Model(lsat7.assign(g=labels), pb.IRT("t", lsat7.columns), pb.Regression("t ~ g"))

    assert model(["A"] + ["a", "b", "b"] * 333).parameters.kind.eq("coefficient").sum() == 1
    assert model(["room 1 12", "room 11 2"] * 500).parameters.kind.eq("coefficient").sum() == 1
    with pytest.raises(pb.DataError, match="'AA', 'Aa', 'aa', which differ only in case"):
        model(["AA", "Aa", "Aa", "aa"] * 250)
