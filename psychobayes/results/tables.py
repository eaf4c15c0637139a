"""Draws with labels: as a summary table, and as ArviZ's tree."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.inference import convergence
from psychobayes.inference.convergence_report import Verdict
from psychobayes.spec import Layout, Parameter

if TYPE_CHECKING:
    import xarray as xr


def select(layout: Layout, kind: str | list[str] | None) -> list[Parameter]:
    """The rows with draws that these whole or partial names mean."""
    if kind is None:
        return layout.reported
    selector = layout.description.selector()
    names = [kind] if isinstance(kind, str) else kind
    rows = [row for name in names for row in selector.rows(name) if layout.varies(row.name)]
    if not rows:
        raise ModelError(
            f"{kind!r} is fixed, so it has no estimate. model.parameters has its value."
        )
    return rows


def unstable(layout: Layout, values: Array, rows: list[Parameter]) -> Array:
    """Which rows are ratios whose divisor comes near 0, so that they have no useful mean."""
    flat = values.reshape(-1, values.shape[-1])
    with np.errstate(invalid="ignore"):
        crosses = flat.min(axis=0) * flat.max(axis=0) <= 0
    return np.array([crosses[layout.divisors(row.name)].any() for row in rows], bool)


def summarize(
    layout: Layout, values: Array, verdict: Verdict, rows: list[Parameter], psrf: bool
) -> pd.DataFrame:
    slots = layout.index([row.name for row in rows])
    draws, free = values[..., slots], slots < len(layout.free)
    mixing = np.empty((3, len(rows)))
    mixing[:, free] = verdict.mixing[:, slots[free]]
    mixing[:, ~free] = convergence.mixing(draws[..., ~free])
    return _table([row.name for row in rows], draws, mixing, unstable(layout, values, rows), psrf)


def summarize_named(named: dict[str, Array], psrf: bool = False) -> pd.DataFrame:
    if not named:
        raise ModelError("The model has no such quantities.")
    draws = np.stack(list(named.values()), axis=-1)
    return _table(list(named), draws, convergence.mixing(draws), np.zeros(len(named), bool), psrf)


def _table(
    names: list[str], draws: Array, mixing: Array, trimmed: Array, psrf: bool
) -> pd.DataFrame:
    flat = np.ascontiguousarray(draws.reshape(draws.shape[0] * draws.shape[1], -1).T)
    lower, median, upper = np.quantile(flat, [0.025, 0.5, 0.975], axis=1)
    central = (flat >= lower[:, None]) & (flat <= upper[:, None])
    used = central | ~trimmed[:, None]
    columns = {
        "mean": flat.mean(axis=1, where=used),
        "median": median,
        "sd": flat.std(axis=1, ddof=int(flat.shape[1] > 2), where=used),
        "lower": lower,
        "upper": upper,
        **dict(zip(("ess_bulk", "ess_tail", "r_hat"), mixing)),
    }
    if psrf:
        columns["psrf"] = convergence.psrf(draws)
    return pd.DataFrame(columns, index=pd.Index(names, name="parameter"))


def as_tree(layout: Layout, values: Array, stats: dict[str, Array]) -> xr.DataTree:
    """One variable a kind, along one dimension whose labels complete the parameter's name."""
    import xarray as xr

    attrs = {"made_by": "psychobayes", "sample_dims": ["chain", "draw"]}
    posterior = as_dataset(layout, values, layout.kinds).assign_attrs(attrs)
    axes = {name: posterior[name] for name in ("chain", "draw")}
    variables = {name: (("chain", "draw"), stat) for name, stat in stats.items()}
    groups = {"posterior": posterior, "sample_stats": xr.Dataset(variables, axes)}
    return xr.DataTree.from_dict(groups)


def as_dataset(layout: Layout, values: Array, kinds: dict[str, list[Parameter]]) -> xr.Dataset:
    import xarray as xr

    coords: dict[str, Any] = {"chain": range(values.shape[0]), "draw": range(values.shape[1])}
    variables: dict[str, Any] = {}
    for kind, rows in kinds.items():
        draws = values[..., layout.index([row.name for row in rows])]
        if rows[0].label or len(rows) > 1:
            coords[f"{kind}_label"] = [row.label for row in rows]
            variables[kind] = (("chain", "draw", f"{kind}_label"), draws)
        else:
            variables[kind] = (("chain", "draw"), draws[..., 0])
    return xr.Dataset(variables, coords)


def with_persons(posterior: Any, persons: dict[str, Array], sample: Sample) -> xr.Dataset:
    """Along ``person``: the ids if a file can hold them, and otherwise the positions."""
    index = sample.persons().index
    plain = index.is_unique and index.inferred_type in ("integer", "string")
    variables = {name: (("chain", "draw", "person"), x) for name, x in persons.items()}
    ids = np.array(index.tolist()) if plain else np.arange(len(index))
    return posterior.to_dataset().assign(variables).assign_coords(person=ids)


def from_tree(layout: Layout, tree: Any) -> tuple[Array, dict[str, Array]]:
    """The free parameters, as chains x draws x parameters, and the sampler's statistics."""
    if "posterior" not in getattr(tree, "children", ()):
        raise ModelError("Expected the DataTree that pm.sample returns, with a posterior group.")
    posterior = tree["posterior"].to_dataset()
    if "working" in tree.children:
        posterior = posterior.merge(tree["working"].to_dataset())
    free = np.empty((posterior.sizes["chain"], posterior.sizes["draw"], len(layout.free)))
    for kind, rows in layout.stored.items():
        wanted = [row for row in rows if row.free]
        try:
            if wanted:
                draws = posterior[kind].transpose("chain", "draw", ...)
                if draws.ndim > 2:
                    draws = draws.sel({f"{kind}_label": [row.label for row in wanted]})
                free[..., layout.index([row.name for row in wanted])] = np.atleast_3d(draws)
        except KeyError:
            raise ModelError(
                f"The draws lack some or all of {kind!r}. Sample the pm.Model that this model's "
                "to_pymc() returns, and keep all its variables."
            ) from None
    return free, _read_sampler_stats(tree)


def _read_sampler_stats(tree: Any) -> dict[str, Array]:
    """Each statistic as chains x draws.

    A statistic that several methods of a compound step report has an axis for them, and becomes
    one statistic per method. ``diverging`` is then the number of divergences in each draw.
    """
    stats: dict[str, Array] = {}
    if "sample_stats" not in tree.children:
        return stats
    for name, variable in tree["sample_stats"].data_vars.items():
        if not {"chain", "draw"} <= set(variable.dims):
            continue
        values = variable.transpose("chain", "draw", ...).to_numpy()
        if values.ndim == 2:
            stats[name] = values
        elif name == "diverging":
            stats[name] = values.reshape(*values.shape[:2], -1).sum(axis=-1)
        elif values.ndim == 3 and f"{name}_dim_0" in variable.dims:
            for index in range(values.shape[2]):
                stats[f"{name}_{index}"] = values[..., index]
    return stats


def intervals(named: dict[str, Array], index: str) -> pd.DataFrame:
    """Summaries of quantities that are computed from only some draws."""
    rows = {name: [x.mean(), x.std(), *np.quantile(x, [0.025, 0.975])] for name, x in named.items()}
    table = pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "lower", "upper"])
    return table.astype(float).rename_axis(index)
