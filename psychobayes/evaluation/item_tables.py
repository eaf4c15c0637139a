"""Tables of items, of raw scores, and of the chance of lying above a cut."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing, suggestion
from psychobayes.evaluation.predictive.completion import Completion, iterate_realized
from psychobayes.evaluation.predictive.replicates import (
    Data,
    Replicator,
    get_response_values,
    item_points,
)
from psychobayes.evaluation.predictive.response_discrepancies import ItemTotal
from psychobayes.likelihood import Nodes
from psychobayes.prediction.scoring import Scorer, posterior
from psychobayes.prediction.scoring.linear import pooled_moments
from psychobayes.prediction.scoring.plausible_values import checked_scale
from psychobayes.prediction.scoring.reporting_scale import get_anchored_moments

_DRAWS = 200
_IMPUTATION_COUNT = 50
_LIMITS = (0.025, 0.975)


def with_limits(name: str, draws: Array) -> dict[str, Array]:
    """The median over the first axis, and the 95% limits."""
    return dict(
        zip((name, f"{name}_lower", f"{name}_upper"), np.quantile(draws, [0.5, *_LIMITS], axis=0))
    )


def locations(scorer: Scorer, group: str | None, draws: Array) -> dict[str, Array]:
    """Each item's draws x difficulties, on its trait's scale, if it has any."""
    layout, description, found = scorer.layout, scorer.layout.description, {}
    for item in description.items.values():
        slope, cuts = (item.arguments.get(kind) for kind in ("discrimination", "intercept"))
        names = [slope, item.weights.get(item.latent)] if cuts else []
        own = cuts or item.arguments.get("difficulty")
        if own and item.latent in description.latents and not isinstance(slope, list):
            x = draws[:, layout.index([description.in_group(str(n), group) for n in np.ravel(own)])]
            slopes = [
                draws[:, layout.slots[description.in_group(str(n), group)]] for n in names if n
            ]
            with np.errstate(divide="ignore", invalid="ignore"):
                found[item.name] = (
                    -x / np.prod([np.ones(len(x)), *slopes], axis=0)[:, None] if cuts else x
                )
    return found


def item_table(scorer: Scorer, position: int) -> pd.DataFrame:
    source, layout, description = Replicator(scorer), scorer.layout, scorer.layout.description
    if not source.items:
        raise ModelError("This model has no discrete items. Use summary(standardized=True).")
    observed, cells = source.observed, source.observed.cells

    def mean_squares(draws: Array, rng: np.random.Generator) -> list[tuple[Array, Array]]:
        return [
            (cells.means(e * e) / cells.means(v).clip(1e-30), cells.means(e * e / v.clip(1e-6)))
            for e, v in (data.residuals for data in source.realized(draws, rng))
        ]

    fits = np.concatenate(
        source.over_draws(mean_squares, scorer.spread(_DRAWS), np.random.default_rng(0))
    )
    names, group = [item.name for item in source.items], description.groups[position]
    table = pd.DataFrame({"answers": cells.sizes}, pd.Index(names, name="item"))
    table[["mean", "rest_correlation"]] = _compute_classical_statistics(observed)
    completion = Completion(source)
    if completion.imputed_mask[: len(names)].any():
        table[["observed_mean", "observed_rest_correlation"]] = table[["mean", "rest_correlation"]]
        table[["mean", "rest_correlation"]] = _average_completed_statistics(completion)
    every = scorer.draws.reshape(-1, layout.size)
    slopes = {
        item.name: every[:, layout.slots[description.in_group(slope, group)]]
        for item in source.items
        if isinstance(slope := item.slope(item.latent), str)
    }
    places = {name: x.mean(axis=1) for name, x in locations(scorer, group, every).items()}
    for kind, own in (("slope", slopes), ("location", places)):
        if own:
            table = table.join(
                pd.DataFrame(with_limits(kind, np.array(list(own.values())).T), list(own))
            )
    for kind, x in zip(("infit", "outfit"), np.swapaxes(fits, 0, 1)):
        table = table.assign(**with_limits(kind, x.astype(float)))
    return table


def _compute_classical_statistics(data: Data) -> Array:
    """items x 2: the mean response, and its correlation with the rest of the scale."""
    responses = [get_response_values(item) for item in data.source.items]
    cells = data.cells
    item_codes = np.split(data.codes, cells.starts[1:-1])
    means = cells.means(np.concatenate(list(map(np.take, responses, item_codes))))
    return np.column_stack([means, ItemTotal(data.source)(data)])


def _average_completed_statistics(completion: Completion) -> Array:
    """`_compute_classical_statistics`, averaged over imputations of the missing responses."""
    sources = [completion.get_replicator("completed_subsample")]
    draws = completion.source.scorer.spread(_IMPUTATION_COUNT)
    realized = iterate_realized(completion, sources, draws, False, np.random.default_rng(0))
    return np.mean([_compute_classical_statistics(data) for (data,) in realized], axis=0)


def chosen_trait(names: list[str], latent: str | None) -> str:
    if latent is None and len(names) == 1:
        return names[0]
    if latent not in names:
        hint = suggestion(latent, names) if latent else f"The model has {listing(names)}."
        raise ModelError(f"Name one latent variable that this applies to. {hint}")
    return str(latent)


def score_table(scorer: Scorer, latent: str | None, position: int, scale: Any) -> pd.DataFrame:
    """The recursion of Lord & Wingersky (1984), for any categories (Thissen et al. 1995)."""
    description = scorer.layout.description
    own = [
        trait
        for trait in description.traits
        if not description.classes and trait not in description.effects
        if all(
            i.nodes == [trait] and not (i.unseen or i.answered)
            for i in description.items.values()
            if trait in i.nodes
        )
    ]
    if not own:
        raise ModelError(
            "score_table() needs a trait whose items are discrete, seen directly and measure "
            "nothing else, in a model without classes. Use scores() or classify()."
        )
    latent = chosen_trait(own, latent)
    population = scorer.populations[position].of_trait(description.traits.index(latent))
    columns = np.concatenate([items.columns for items in population.sets])
    items = [list(description.items.values())[column] for column in columns]
    line = Nodes(1, 0.05 if len(columns) > 60 else 0.1, 7.0)
    node = description.latents.index(latent)
    draws = scorer.spread(_DRAWS if len(columns) <= 100 else 40)
    means, covariances = pooled_moments(scorer.layout, draws)
    joint, thetas = [], means[:, node, None] + np.sqrt(covariances[:, node, node, None]) * line.z[0]
    for values, theta in zip(draws, thetas):
        table, chances = np.exp(population.table(values, theta[None])), line.weights[None]
        for rows, points in zip(population.rows[columns], map(item_points, items)):
            longer = np.zeros((len(chances) + max(points), len(theta)))
            for row, own_points in zip(rows, points):
                longer[own_points:][: len(chances)] += chances * table[row]
            chances = longer
        joint.append(chances.astype(np.float32))
    shares = np.maximum(np.sum(joint, axis=2, dtype=float), 1e-300)
    weights = np.array(joint) / shares[..., None]
    if scale is not None:
        scale = checked_scale(scale)
        base = get_anchored_moments(description, latent)
        z = np.tile(line.z[0], (len(draws), 1)) if base is None else (thetas - base[0]) / base[1]
        thetas = scale[0] + scale[1] * z
    mean = np.einsum("dsq,dq->s", weights, thetas) / len(draws)
    sd = np.sqrt(np.einsum("dsq,dq->s", weights, thetas**2) / len(draws) - mean**2)
    cdf = np.cumsum(weights, axis=2) - weights / 2
    grid = np.quantile(thetas, np.linspace(0, 1, 600))
    below = np.array(
        [
            np.mean([np.interp(grid, x, c) for x, c in zip(thetas, own_)], axis=0)
            for own_ in cdf.swapaxes(0, 1)
        ]
    )
    lower, upper = np.array([np.interp(_LIMITS, row, grid) for row in below]).T
    share = shares.mean(axis=0)
    lowest = sum(map(_lowest, items))
    index = pd.RangeIndex(lowest, lowest + len(mean), name="raw_score")
    found = {latent: mean, "sd": sd, "lower": lower, "upper": upper, "share": share}
    return pd.DataFrame(found | {"percentile": 100 * (np.cumsum(share) - share / 2)}, index)


def _lowest(item: Any) -> int:
    """An item whose answers are consecutive whole numbers adds those, and any other from 0."""
    answers = list(item.coding.categories)
    consecutive = all(isinstance(x, int) for x in answers) and answers == list(
        range(answers[0], answers[0] + len(answers))
    )
    return answers[0] if consecutive and not item.coding.key else 0


def above(scorer: Scorer, cut: Any, data: Any, conditioned: bool) -> pd.DataFrame:
    description = scorer.layout.description
    names = [name for name in description.latents if name not in description.effects]
    if not names:
        raise ModelError("above() needs a trait or a factor. For classes, use classify().")
    cuts = dict(cut) if isinstance(cut, Mapping) else {chosen_trait(names, None): cut}
    for name, own in cuts.items():
        chosen_trait(names, name)
        if not isinstance(own, numbers.Real) or not np.isfinite(float(own)):
            raise ModelError(f"A cut is a number on the scale of {name!r}, not {own!r}.")
    sample, found = scorer.read(data, conditioned), {name: list[Array]() for name in cuts}
    if scorer.on_a_line:
        grid, draws = scorer.line(sample, _DRAWS, conditioned, posterior.FINER)
        ((name, own),) = cuts.items()
        for values in draws:
            found[name].append(chances := np.empty(len(sample), np.float32))
            for stratum in grid.strata:
                chances[stratum.rows] = posterior.above(
                    stratum, grid.nodes, values[None], np.array([[own]])
                )[stratum.position, 0]
    else:
        for scores in scorer.by_draw(sample, conditioned):
            for name, own in cuts.items():
                found[name].append(
                    special.ndtr((scores[name] - own) / scores[f"{name}_sd"]).to_numpy(np.float32)
                )
    columns: dict[str, Array] = {}
    for name, own in found.items():
        columns |= with_limits(name, np.array(own)) | {name: np.mean(own, axis=0, dtype=float)}
    return pd.DataFrame(columns, sample.index, dtype=float)
