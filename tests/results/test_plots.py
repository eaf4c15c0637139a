"""What the figures show, read back from their artists."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.patches import ArrowStyle, Ellipse, FancyArrowPatch, Rectangle

import psychobayes as pb

pytestmark = pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")

HS = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
BOLLEN = """
    ind60 =~ x1 + x2 + x3; dem60 =~ y1 + y2 + y3 + y4; dem65 =~ y5 + y6 + y7 + y8
    dem60 ~ ind60; dem65 ~ ind60 + dem60
    y1 ~~ y5; y2 ~~ y4 + y6; y3 ~~ y7; y4 ~~ y8; y6 ~~ y8
"""
LONG = [f"I would pay $5 or $\\frac{{ for a rather long question, number {n}" for n in range(4)]


def simulated(modules, covariates):
    truth = {"variance": 1, "residual_variance": 0.5}
    design = pb.Model(None, *modules)
    free = design.parameters.index[design.parameters["value"].isna()]
    truth |= {name: 0.7 for name in free if name.startswith(("loading", "coefficient"))}
    return pb.Model(design.simulate(None, truth, covariates=covariates, seed=1).data, *modules)


def model(name):
    hs, rng = pb.datasets.load("holzinger_swineford"), np.random.default_rng(1)
    tests = [f"x{n}" for n in range(1, 10)]
    factors = [pb.Factor(f, tests[3 * n : 3 * n + 3]) for n, f in enumerate(["a", "b", "c"])]
    match name:
        case "cfa":
            return pb.Model(hs, pb.Syntax(HS))
        case "bollen":
            return pb.Model(pb.datasets.load("political_democracy"), pb.Syntax(BOLLEN))
        case "higher":
            return pb.Model(hs, *factors, pb.Factor("g", ["a", "b", "c"]))
        case "bifactor":
            return pb.Model(hs, pb.Factor("g", tests), *factors[1:])
        case "mediation":
            return pb.Model(hs, pb.Syntax("x4 ~ x1; x5 ~ x4 + x1"))
        case "mediators":
            return pb.Model(hs, pb.Syntax("x4 + x7 ~ x1; x5 ~ x4 + x7 + x1; x4 ~~ x7"))
        case "loop":
            return pb.Model(hs, pb.Syntax("x1 ~ x4 + x2; x4 ~ x1 + x5"))
        case "mimic":
            return pb.Model(hs, *factors, pb.Regression("a + b + c ~ school + ageyr"))
        case "growth":
            x = pd.DataFrame(rng.normal(size=(300, 4)), columns=["age", "ses", "c2", "c3"])
            varying = {"t2": "c2", "t3": "c3"}
            waves = ["t1", "t2", "t3", "t4"]
            return simulated([pb.Growth(waves, covariates=["age", "ses"], time_varying=varying)], x)
        case "levels":
            x = pd.DataFrame({"class": np.arange(400) // 8, "w": rng.normal(size=50).repeat(8)})
            items = ["y1", "y2", "y3"]
            between = [pb.Factor("climate", items), pb.Regression("climate ~ w")]
            return simulated([pb.TwoLevel("class", pb.Factor("pupil", items), between)], x)
        case "bfi":
            five = [pb.Factor(f, [f"{f}{n}" for n in range(1, 6)]) for f in "ACENO"]
            return pb.Model(pb.datasets.load("bfi").iloc[:, :25].dropna(), *five)
        case "long":
            renamed = hs.rename(columns=dict(zip(tests[2:6], LONG)))
            return pb.Model(renamed, pb.Factor("Willingness to pay $ for $ anything", LONG))
        case "groups":
            return pb.Model(hs, pb.Syntax(HS), pb.Groups("school", "metric"))
        case "fixed":
            text = "a =~ x1 + x2 + x3; b =~ x4; c =~ x7 + x8 + x9; a ~~ 0*c"
            return pb.Model(hs, pb.Syntax(text), pb.Fix({"correlation[a, b]": 0.3}))
        case "irt":
            data = pb.datasets.load("lsat7").assign(form=[1, 2] * 500)
            data.loc[(data.form == 2) & (data.index % 3 == 0), "item3"] = 0
            groups = pb.Groups("form", "scalar", free=["item3"])
            return pb.Model(data, pb.IRT("ability", data.columns[:5]), groups)


@cache
def fitted(name):
    return model(name).fit(draws=60, warmup=60, chains=1, cores=1, seed=1, progress=False)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(figure, kind):
    return {a.get_gid(): a for axes in figure.axes for a in axes.patches if isinstance(a, kind)}


def texts(figure):
    return {text.get_gid(): text for axes in figure.axes for text in axes.texts}


def dashed(figure):
    return {n for n, a in drawn(figure, FancyArrowPatch).items() if a.get_linestyle() == "--"}


def assert_labels(figure, means):
    for name, mean in means.items():
        assert float(texts(figure)[name].get_text()) == pytest.approx(mean, abs=0.0051), name


def test_shapes_and_arrows_are_the_model():
    figure = fitted("cfa").plot.paths()
    assert set(drawn(figure, Ellipse)) == {"visual", "textual", "speed"}
    assert set(drawn(figure, Rectangle)) == {f"x{n}" for n in range(1, 10)}
    arrows = drawn(figure, FancyArrowPatch)
    double = {
        n for n, a in arrows.items() if isinstance(a.get_arrowstyle(), ArrowStyle.CurveFilledAB)
    }
    assert len(arrows) == 12 and double == {n for n in arrows if n.startswith("covariance")}
    assert len(double) == 3
    assert dashed(figure) == {"loading[x1, visual]", "loading[x4, textual]", "loading[x7, speed]"}


@pytest.mark.parametrize("standardized", [True, False])
def test_labels_are_posterior_means(standardized):
    fit = fitted("bollen")
    kinds = ["loading", "coefficient", "residual_covariance"]
    figure = fit.plot.paths(standardized)
    assert_labels(figure, fit.draws(kinds, standardized=standardized).mean())
    assert len(drawn(figure, FancyArrowPatch)) == 11 + 3 + 6


CASES = "cfa bollen higher bifactor mediation mediators loop mimic growth levels bfi long irt"


@pytest.mark.parametrize("name", CASES.split())
def test_nothing_overlaps_or_leaves_the_page(name):
    figure = fitted(name).plot.paths()
    figure.canvas.draw()
    shapes, labels = drawn(figure, Ellipse | Rectangle), texts(figure)
    assert not any(key.startswith("_") for key in labels)
    boxes = {key: shapes.get(key, text).get_window_extent() for key, text in labels.items()}
    for a, b in combinations(boxes, 2):
        assert not boxes[a].overlaps(boxes[b]), (a, b)
    for key, text in labels.items():
        for corner in text.get_window_extent().corners():
            assert figure.bbox.contains(*corner) and boxes[key].contains(*corner)
    for key, arrow in drawn(figure, FancyArrowPatch).items():
        curve = next(c for c, _ in arrow.get_path().iter_bezier() if c.degree == 3)
        points = arrow.axes.transData.transform(curve(np.linspace(0.05, 0.95, 60)))
        for other, shape in shapes.items():
            assert not shape.contains_points(points, radius=0).any(), (key, other)


def test_arrows_point_at_outcomes():
    figure = fitted("mediation").plot.paths()
    arrow, boxes = drawn(figure, FancyArrowPatch)["coefficient[x5, x1]"], drawn(figure, Rectangle)
    start, head = arrow.get_path().vertices[[0, -3]]
    assert boxes["x1"].get_bbox().padded(0.1).contains(*start)
    assert boxes["x5"].get_bbox().padded(0.1).contains(*head)


def test_constants_are_standardized_too_and_zeros_left_out():
    figure = fitted("fixed").plot.paths()
    assert_labels(figure, {"loading[x4, b]": 1, "covariance[a, b]": 0.3})
    assert "covariance[a, b]" in dashed(figure) and "covariance[b, c]" not in dashed(figure)
    assert "covariance[a, c]" not in drawn(figure, FancyArrowPatch)


def test_levels_have_a_panel_each():
    within, between = fitted("levels").plot.paths().axes
    assert (within.get_title(), between.get_title()) == ("Within class", "Between class")
    assert {"pupil", "y1"} <= {patch.get_gid() for patch in within.patches}
    assert {"climate", "y1.between", "w"} <= {patch.get_gid() for patch in between.patches}


def test_paths_of_one_group():
    fit = fitted("groups")
    assert fit.plot.paths().get_suptitle() == "school = Grant-White"
    figure, means = fit.plot.paths(group="pasteur"), fit.draws(standardized=True).mean()
    assert figure.get_suptitle() == "school = Pasteur"
    assert not any("Grant" in name for name in texts(figure))
    own = "covariance[visual, speed | Pasteur]"
    shared = means["loading[x2, visual | Pasteur]"]
    assert_labels(figure, {own: means[own], "loading[x2, visual]": shared})


def test_discrete_items_show_their_slopes():
    fit, name = fitted("irt"), "discrimination[item3, ability | 2]"
    draws = fit.draws()
    assert_labels(fit.plot.paths(False, group=2), {name: draws[name].mean()})
    per_sd = draws[name] * draws["variance[ability | 2]"] ** 0.5
    assert_labels(fit.plot.paths(group=2), {name: per_sd.mean()})


@pytest.mark.parametrize("irt", [True, False])
def test_the_caption_tells_slopes_from_standardized_loadings(irt):
    data = pb.datasets.load("pisa")
    names = data.filter(regex="^M").columns[:4]
    items = pb.IRT("math", names) if irt else pb.Factor("math", names, ordered=True)
    model = pb.Model(data, items, pb.Regression("math ~ female"))
    figure = model.fit(draws=20, warmup=20, chains=1, seed=1, progress=False).plot.paths()
    assert ("slopes per SD" in figure.texts[-1].get_text()) == irt


def test_nominal_items_have_bare_arrows(science):
    nominal = pb.Model(science, pb.IRT("attitude", science.columns, "nominal"))
    figure = nominal.fit(draws=20, warmup=20, chains=1, seed=1, progress=False).plot.paths()
    assert len(drawn(figure, FancyArrowPatch)) == 4 and len(texts(figure)) == 5


@pytest.mark.parametrize(("group", "label"), [(None, 1), (2, 2), ("2", 2), (2.0, 2)])
def test_curves_and_information_are_the_groups_own(group, label):
    fit = fitted("irt")
    a = fit.draws()[[f"discrimination[item3, ability | {label}]"]].to_numpy()
    c = fit.draws()[[f"intercept[item3 | {label}]"]].to_numpy()
    for plot in (fit.plot.curves, fit.plot.information):
        figure = plot("item3", group=group)
        theta, y = figure.axes[0].lines[0].get_data()
        p = 1 / (1 + np.exp(-a * theta - c))
        expected = p if plot.__name__ == "curves" else a**2 * p * (1 - p)
        assert y == pytest.approx(expected.mean(axis=0), abs=0.02)
        assert figure.get_suptitle() == f"form = {label}"


@pytest.mark.parametrize("plot", ["paths", "curves", "information"])
def test_unknown_groups_are_refused(plot, lsat7_fit):
    for group in (3, "", [1, 2], np.nan):
        with pytest.raises(pb.ModelError, match="no group .* It has 1"):
            getattr(fitted("irt").plot, plot)(group=group)
    with pytest.raises(pb.ModelError, match="has no groups"):
        getattr(lsat7_fit.plot, plot)(group=1)
    assert getattr(lsat7_fit.plot, plot)().get_suptitle() == ""


@pytest.mark.parametrize("plot", ["curves", "information"])
def test_curves_need_discrete_items(plot):
    with pytest.raises(pb.ModelError, match="needs discrete items"):
        getattr(fitted("cfa").plot, plot)()
