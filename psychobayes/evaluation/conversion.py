"""Between the parameters of IRT and those of ordinal factor analysis, draw by draw."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError
from psychobayes.likelihood import System, systems
from psychobayes.likelihood.latent_responses import latent_response
from psychobayes.spec import Item, Layout, name_of
from psychobayes.spec.families import BUILT_IN, Ordinal


class _Form(NamedTuple):
    """With a residual of variance 1, which includes what it shares with other items."""

    item: Item
    group: str | None
    loadings: dict[str, Array]
    thresholds: dict[str, Array]  # by boundary
    sds: dict[str, Array]  # of the variables on which it loads
    explained: Array  # the variance that they account for


def _has_response(item: Item) -> bool:
    return getattr(BUILT_IN.get(item.family), "ogive", False)


def check_responses(layout: Layout) -> None:
    items = [item for item in layout.description.items.values() if item.nodes]
    if not items:
        raise ModelError("This is for discrete items of traits, and the model has none.")
    if not any(map(_has_response, items)):
        raise ModelError(
            f"Item {items[0].name!r} has the {items[0].family} family, which has no latent "
            "response, and so no loading. Use family='graded', or pb.Factor(..., ordered=True)."
        )


def _forms(layout: Layout, values: Array) -> Iterator[_Form]:
    description = layout.description
    items = list(filter(_has_response, description.items.values()))
    nodes = list(dict.fromkeys(node for item in items for node in item.nodes))
    for group, system in zip(description.groups, systems(layout)) if items else ():
        covariance = _covariances(system, values, [system.place[node] for node in nodes])
        for item in items:
            weights, cuts = latent_response(layout, system, item, group, values)
            shared = [system.place[node] for node in description.noise]
            scale = np.sqrt(1 + (weights[..., shared] ** 2).sum(axis=-1, keepdims=True))
            names = [node for node in item.nodes if node not in description.noise]
            own = weights[..., [system.place[node] for node in names]] / scale
            places = [nodes.index(node) for node in names]
            among = covariance[..., places, :][..., places]
            columns = own, cuts / scale, np.sqrt(np.diagonal(among, axis1=-2, axis2=-1))
            named = (
                dict(zip(keys, np.moveaxis(x, -1, 0)))
                for keys, x in zip((names, item.boundaries, names), columns)
            )
            yield _Form(item, group, *named, (np.matvec(among, own) * own).sum(axis=-1))  # type: ignore[call-arg, arg-type]


def _covariances(system: System, values: Array, nodes: list[int]) -> Array:
    totals = (sum(system.moments(*system.matrices(some))[1:]) for some in system.chunks(values))
    own = np.concatenate([total[:, *np.ix_(nodes, nodes)] for total in totals])  # type: ignore[index]
    return own.reshape(*values.shape[:-1], len(nodes), len(nodes))


def varying(found: dict[str, Array], first: list[str] | None = None) -> dict[str, Array]:
    """Those that differ among the draws, sorted by kind."""
    kinds = (first or []) + [name.partition("[")[0] for name in found]
    names = sorted(found, key=lambda name: kinds.index(name.partition("[")[0]))
    return {name: found[name] for name in names if np.ptp(found[name]) > 1e-12}


def _kind(layout: Layout, node: str, slope: str) -> str:
    return slope if node in layout.description.latents else "coefficient"


def converted(layout: Layout, values: Array) -> dict[str, Array]:
    check_responses(layout)
    found = {}
    for item, group, loadings, thresholds, *_ in _forms(layout, values):
        ordinal = item.family == Ordinal.name
        slope, cut = ("discrimination", "difficulty") if ordinal else ("loading", "threshold")
        for node, loading in loadings.items():
            found[name_of(_kind(layout, node, slope), (item.name, node), group)] = loading
        traits = [x for node, x in loadings.items() if _kind(layout, node, "") == ""]
        length = np.linalg.norm(traits, axis=0) if traits[1:] else loadings[item.latent]
        for boundary, x in thresholds.items():
            found[name_of(cut, (item.name, boundary), group)] = x / length if ordinal else x
    return varying(found)


def standardized(layout: Layout, values: Array) -> dict[str, Array]:
    """The items' part of the solution in which latent responses have variance 1."""
    description, found = layout.description, {}
    for item, group, loadings, thresholds, sds, explained in _forms(layout, values):
        sd = np.sqrt(1 + explained)
        for node, loading in loadings.items():
            name = name_of(_kind(layout, node, "loading"), (item.name, node), group)
            found[name] = loading * sds[node] / sd
        for boundary, threshold in thresholds.items():
            found[name_of("threshold", (item.name, boundary), group)] = threshold / sd
    for row in description:
        if row.kind == "residual_correlation" and row.labels[0] in description.items:
            name = name_of("residual_covariance", row.labels, row.group)
            found[name] = values[..., layout.slots[row.name]]
    return found


def r_squared(layout: Layout, values: Array) -> dict[str, Array]:
    """Of each latent response."""
    return {
        name_of("r_squared", [form.item.name], form.group): 1 - 1 / (1 + form.explained)
        for form in _forms(layout, values)
    }
