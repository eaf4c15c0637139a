"""Random identified structural equation models, with data simulated from each.

Samples are small and some variances are near 0, so many maxima are on a boundary.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

import psychobayes as pb
from benchmarks.differential.case import Case


def generate_sem(seed: int) -> Case:
    """The designs alternate with ``seed``. A quarter of the single-level cases have dropout."""
    rng = np.random.default_rng([1, seed])
    case = GENERATORS[seed % len(GENERATORS)](rng)
    is_complete = not case.data.isna().any(axis=None)
    if is_complete and "cluster" not in case.peer_options and rng.random() < 0.25:
        return replace(case, data=_apply_dropout(rng, case.data))
    return case


def _generate_cfa(rng: np.random.Generator) -> Case:
    factor_count = rng.integers(1, 4)
    loadings, lines = _draw_measurement_model(rng, factor_count)
    factors = _draw_factors(rng, _draw_sample_size(rng), factor_count)
    y = _draw_indicators(rng, factors, loadings)
    if factor_count > 1 and rng.random() < 0.3:
        lines.append("f1 =~ y1")
        y[:, 1] += 0.3 * factors[:, 1]
    if factor_count > 1 and rng.random() < 0.3:
        lines.append(f"y0 ~~ y{len(loadings) - 1}")
    if rng.random() < 0.3:  # a second factor that the model omits
        y[:, -2:] += rng.uniform(0.3, 1.2) * rng.normal(size=(len(y), 1))
    is_standardized = bool(rng.random() < 0.3)
    syntax = "\n".join(lines)
    module = pb.Syntax(syntax, identify="variance" if is_standardized else "marker")
    options = {"model": syntax, "std.lv": is_standardized}
    return Case("CFA", _make_frame(_change_units(rng, y)), [module], options)


def _generate_growth(rng: np.random.Generator) -> Case:
    shape = rng.choice(["linear", "linear", "quadratic", "basis"])
    wave_count = rng.integers(4 if shape == "linear" else 5, 7)
    times = np.arange(wave_count) * rng.choice([1, 1, 2])
    person_count = _draw_sample_size(rng)
    sds = np.array([rng.uniform(1, 5), rng.choice([0.03, 0.1, 0.3, 0.8]), 0.05])
    effects = [rng.uniform(0, 30), rng.normal(), 0.1] + sds * _draw_factors(rng, person_count, 3)
    covariate = rng.normal(size=person_count)
    effects[:, 0] += 0.5 * covariate
    basis = np.vander(times, 3, increasing=True) * [1, 1, shape == "quadratic"]
    noise = rng.normal(size=(person_count, wave_count + 1))
    y = effects @ basis.T + rng.uniform(0.5, 2) * (noise[:, 1:] + 0.2 * noise[:, :-1])
    data = _make_frame(y)
    slope_terms = [f"{time}*y{wave}" for wave, time in enumerate(times)]
    if shape == "basis":
        slope_terms[1:-1] = [f"y{wave}" for wave in range(1, wave_count - 1)]
    lines = ["i =~ " + " + ".join(f"1*{name}" for name in data), "s =~ " + " + ".join(slope_terms)]
    lines += ["i ~ 1", "s ~ 1", *(f"{name} ~ 0*1" for name in data)]
    if shape == "quadratic":
        terms = (f"{time**2}*y{wave}" for wave, time in enumerate(times))
        lines += ["q =~ " + " + ".join(terms), "q ~ 1"]
    residual_structure = rng.choice(["free", "equal", "adjacent"])
    if residual_structure == "equal":
        lines += [f"{name} ~~ e*{name}" for name in data]
    if residual_structure == "adjacent" and shape == "linear" and wave_count > 4:
        lines += [f"{first} ~~ {second}" for first, second in pairwise(data)]
    if shape != "quadratic" and rng.random() < 0.3:
        data["x"] = covariate
        lines += ["i ~ x", "s ~ x", "i ~~ s"]
    return _make_case("growth", data, lines)


def _generate_change_scores(rng: np.random.Generator) -> Case:
    """The dual change score model, whose change is a constant plus a multiple of the level."""
    wave_count = rng.integers(4, 8)
    person_count = _draw_sample_size(rng)
    proportion = rng.choice([-0.5, -0.25, -0.1, 0.1]) + rng.normal(0, 0.03)
    sds = np.array([rng.uniform(2, 9), rng.uniform(0.3, 2.5)])
    means = np.array([rng.uniform(0, 40), rng.uniform(2, 15)])
    level, constant = (means + sds * _draw_factors(rng, person_count, 2)).T
    levels = [level]
    for _ in range(1, wave_count):
        levels.append((1 + proportion) * levels[-1] + constant)
    y = np.transpose(levels) + rng.uniform(1, 6) * rng.normal(size=(person_count, wave_count))
    label = rng.choice(["e*", "e*", ""])
    lines = []
    for t in range(wave_count):
        lines += [f"l{t} =~ 1*y{t}", f"y{t} ~ 0*1", f"y{t} ~~ {label}y{t}"]
    for t in range(1, wave_count):
        lines += [f"l{t} ~ 1*l{t - 1}", f"l{t} ~~ 0*l{t}", f"d{t} =~ 1*l{t}"]
        lines += [f"d{t} ~~ 0*d{t}", f"d{t} ~ b*l{t - 1}"]
    lines += ["g =~ " + " + ".join(f"1*d{t}" for t in range(1, wave_count))]
    lines += ["g ~ 1", "l0 ~ 1", "g ~~ l0"]
    return _make_case("change scores", _make_frame(y), lines)


def _generate_panel(rng: np.random.Generator) -> Case:
    """A cross-lagged panel of two variables, with or without random intercepts."""
    wave_count = rng.integers(3, 5)
    person_count = _draw_sample_size(rng)
    has_intercepts = rng.random() < 0.6
    lags = np.diag(rng.uniform(0.1, 0.6, 2)) + rng.normal(0, 0.1, (2, 2))
    states = [_draw_factors(rng, person_count, 2)]
    for _ in range(1, wave_count):
        states.append(states[-1] @ lags.T + 0.8 * _draw_factors(rng, person_count, 2))
    intercepts = rng.choice([0.2, 0.6, 1.0], 2) * _draw_factors(rng, person_count, 2)
    y = (np.array(states) + intercepts + rng.uniform(0, 5, 2)).transpose(1, 0, 2)
    data = _make_frame(y.reshape(person_count, -1))
    prefix = "w" if has_intercepts else "y"
    labels = ["a*", "b*", "c*", "d*"] if rng.random() < 0.5 else ["", "", "", ""]
    covariance_label = "r*" if rng.random() < 0.3 else ""
    lines = [f"{prefix}0 ~~ {prefix}1"] if has_intercepts else []
    for t in range(1, wave_count):
        old_x, old_y, new_x, new_y = (f"{prefix}{2 * t + offset}" for offset in range(-2, 2))
        lines.append(f"{new_x} ~ {labels[0]}{old_x} + {labels[1]}{old_y}")
        lines.append(f"{new_y} ~ {labels[2]}{old_x} + {labels[3]}{old_y}")
        lines.append(f"{new_x} ~~ {covariance_label}{new_y}")
        if covariance_label:
            lines += [f"{new_x} ~~ u*{new_x}", f"{new_y} ~~ v*{new_y}"]
    if has_intercepts:
        for index, name in enumerate(data):
            lines += [f"w{index} =~ 1*{name}", f"{name} ~~ 0*{name}"]
        for index in range(2):
            lines.append(f"i{index} =~ " + " + ".join(f"1*{x}" for x in data.columns[index::2]))
            lines.append(f"i{index} ~~ 0*w0 + 0*w1")
    return _make_case("cross-lagged panel", data, lines)


def _generate_groups(rng: np.random.Generator) -> Case:
    factor_count = rng.integers(1, 3)
    loadings, lines = _draw_measurement_model(rng, factor_count)
    sizes = rng.choice([50, 100, 250], rng.integers(2, 4))
    blocks = []
    for size in sizes:
        factors = rng.normal(0, 0.5) + rng.uniform(0.6, 1.4) * _draw_factors(
            rng, size, factor_count
        )
        blocks.append(_draw_indicators(rng, factors, loadings))
    data = _make_frame(_change_units(rng, np.vstack(blocks)))
    data["g"] = np.repeat(list("abc")[: len(sizes)], sizes)
    level = rng.integers(3)
    syntax = "\n".join(lines)
    groups = pb.Groups("g", equal=["configural", "metric", "scalar"][level])
    constraints = ["", "loadings", ["loadings", "intercepts"]][level]
    options = {"model": syntax, "group": "g", "group.equal": constraints}
    return Case("groups", data, [pb.Syntax(syntax), groups], options)


def _generate_two_levels(rng: np.random.Generator) -> Case:
    cluster_count = rng.choice([30, 60, 100])
    cluster = np.repeat(np.arange(cluster_count), rng.choice([4, 8, 12], cluster_count))
    loadings = rng.uniform(0.5, 0.85, (rng.integers(3, 6), 1))
    within = _draw_indicators(rng, rng.normal(size=(len(cluster), 1)), loadings)
    between = rng.uniform(0.3, 0.8) * rng.normal(size=(cluster_count, 1)) * loadings.T
    between += rng.choice([0.1, 0.3, 0.5]) * rng.normal(size=between.shape)
    data = _make_frame(rng.uniform(0, 5) + within + between[cluster])
    terms = list(data)
    if rng.random() < 0.4:  # loadings equal across levels
        terms[1:] = [f"a{name}*{name}" for name in terms[1:]]
    indicators = " + ".join(terms)
    syntax = f"level: 1\nfw =~ {indicators}\nlevel: 2\nfb =~ {indicators}"
    module = pb.Syntax(syntax, cluster="cluster")
    options = {"model": syntax, "cluster": "cluster"}
    return Case("two levels", data.assign(cluster=cluster), [module], options)


def _generate_missing_data(rng: np.random.Generator) -> Case:
    """A latent regression with a covariate, and three forms that each omit some indicators."""
    loadings, lines = _draw_measurement_model(rng, 2)
    person_count = 100 + _draw_sample_size(rng)
    factors = _draw_factors(rng, person_count, 2)
    covariate = rng.normal(size=person_count)
    y = _draw_indicators(rng, factors + 0.3 * covariate[:, None], loadings)
    form = rng.integers(3, size=(person_count, 1))
    y[form == np.arange(len(loadings)) % 4] = np.nan
    y[(covariate > 0.5) & (rng.random(person_count) < 0.6), -1] = np.nan
    data = _make_frame(_change_units(rng, y)).assign(x=covariate)
    return _make_case("missing data", data, [*lines, "f1 ~ f0 + x", "f0 ~ x"])


GENERATORS = (
    _generate_cfa,
    _generate_growth,
    _generate_change_scores,
    _generate_panel,
    _generate_groups,
    _generate_two_levels,
    _generate_missing_data,
)


def _draw_sample_size(rng: np.random.Generator) -> int:
    return int(rng.choice([60, 120, 300, 800]))


def _draw_factors(rng: np.random.Generator, person_count: int, factor_count: int) -> np.ndarray:
    """Standard normal factors with one common correlation."""
    correlation = rng.uniform(-0.3, 0.9)
    covariance = correlation + (1 - correlation) * np.eye(factor_count)
    return rng.normal(size=(person_count, factor_count)) @ np.linalg.cholesky(covariance).T


def _draw_measurement_model(
    rng: np.random.Generator, factor_count: int
) -> tuple[np.ndarray, list[str]]:
    """Standardized loadings, of which some are weak or negative, and their syntax."""
    sizes = rng.integers(4 if factor_count == 1 else 3, 6, factor_count)
    factor_index = np.repeat(np.arange(factor_count), sizes)
    values = rng.uniform(0.25, 0.92, sizes.sum()) * rng.choice([1, -1], sizes.sum(), p=[0.85, 0.15])
    lines = [
        f"f{factor} =~ " + " + ".join(f"y{j}" for j in np.flatnonzero(factor_index == factor))
        for factor in range(factor_count)
    ]
    return values[:, None] * np.eye(factor_count)[factor_index], lines


def _draw_indicators(
    rng: np.random.Generator, factors: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    residual_sds = np.sqrt(1 - (loadings**2).sum(axis=1))
    return factors @ loadings.T + residual_sds * rng.normal(size=(len(factors), len(loadings)))


def _change_units(rng: np.random.Generator, y: np.ndarray) -> np.ndarray:
    return rng.uniform(0, 10, y.shape[1]) + rng.lognormal(0.3, 0.5, y.shape[1]) * y


def _apply_dropout(rng: np.random.Generator, data: pd.DataFrame) -> pd.DataFrame:
    """Monotone dropout, which is more probable after a low first response."""
    data = data.copy()
    hazard = np.where(data.y0 < data.y0.median(), 0.2, 0.05)
    has_left = np.zeros(len(data), bool)
    for name in data.filter(like="y").columns[2:][-4:]:
        has_left |= rng.random(len(data)) < hazard
        data.loc[has_left, name] = np.nan
    return data


def _make_frame(y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(y).add_prefix("y")


def _make_case(design: str, data: pd.DataFrame, lines: list[str]) -> Case:
    syntax = "\n".join(lines)
    return Case(design, data, [pb.Syntax(syntax)], {"model": syntax})
