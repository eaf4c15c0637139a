"""The path diagram (Wright 1921), drawn with Matplotlib alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.evaluation import standardization
from psychobayes.likelihood import System
from psychobayes.prediction.scoring import Scorer
from psychobayes.results.plots.canvas import literal
from psychobayes.results.plots.diagram_layout import Edge, Node, arrange
from psychobayes.spec import Parameter, name_of
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES, PATHS

_FONT, _SMALL_FONT = 9, 7.5
_MARGIN, _LINE = 0.25, 0.2  # inches
_INK, _MUTED, _FILL = "0.15", "0.42", "#e3edf7"


def diagram(scorer: Scorer, position: int, standardized: bool, title: str) -> Any:
    """One group's diagram, with the levels of a two-level model side by side."""
    from matplotlib import pyplot

    description = scorer.layout.description
    latents = [*description.components.values(), *description.latents, *description.products]
    latents = [name for name in latents if name not in description.noise]
    standardized &= not description.products
    names = [*description.items, *description.measures, *latents]
    nodes = {name: _node(name, name in latents) for name in names}
    edges = list(_edges(scorer, description.groups[position], standardized, nodes))
    levels = {"": False}
    crossing = any(
        len({n.name in description.between for n in (e.source, e.target)}) > 1 for e in edges
    )
    between_ = () if crossing else description.between
    if description.cluster is not None and not crossing:
        cluster = literal(description.cluster)
        levels = {f"Within {cluster}": False, f"Between {cluster}": True}
    parts = []
    for heading, between in levels.items():
        own = [node for node in nodes.values() if (node.name in between_) == between]
        arrows = [edge for edge in edges if (edge.source.name in between_) == between]
        corners = arrange(own, arrows) + np.array([[-_MARGIN], [_MARGIN]])
        parts.append((heading, own, arrows, corners))

    caption = "Standardized posterior means" if standardized else "Posterior means"
    if description.items and not description.structured:
        caption = "Posterior means; slopes per " + ("SD" if standardized else "unit") + " of trait"
    elif standardized and any(row.kind == "discrimination" for row in description):
        caption += "; items' slopes per SD of trait"
    sizes = np.array([corners[1] - corners[0] for *_, corners in parts])
    heading_room = max(_LINE * (heading.count("\n") + 1) * bool(heading) for heading in levels)
    top = heading_room + (_LINE * (title.count("\n") + 1) + 0.1) * bool(title)
    width = max(sizes[:, 0].sum(), 3.0, 2 * _text(title)[0] + 0.6)
    page = np.array([width, sizes[:, 1].max() + top + _LINE + 0.1])
    figure = pyplot.figure(figsize=tuple(page), layout="none")
    left = (width - sizes[:, 0].sum()) / 2
    for (heading, own, arrows, corners), size in zip(parts, sizes):
        corner = np.array([left, page[1] - top - 0.1 - size[1]])
        axes = figure.add_axes((*(corner / page), *(size / page)))
        axes.set(xlim=corners[:, 0], ylim=corners[::-1, 1])
        axes.set_axis_off()
        axes.set_title(heading, fontsize=10, pad=0)
        _draw(axes, own, arrows)
        left += size[0]
    if title:
        figure.suptitle(title, fontsize=10, y=1 - 0.1 / page[1])
    figure.text(0.5, 0.1 / page[1], caption, ha="center", fontsize=8, color=_MUTED)
    return figure


def _edges(
    scorer: Scorer, group: str | None, standardized: bool, nodes: dict[str, Node]
) -> Iterator[Edge]:
    layout, description = scorer.layout, scorer.layout.description
    rows = [
        row
        for row in description
        if row.kind in (*PATHS, *COVARIANCES, "discrimination") and row.group in (None, group)
        if len(row.labels) == 2 and set(row.labels) <= nodes.keys()
    ]
    shown = [row for row in rows if layout.constants[layout.slots[row.name]] != 0]
    means = [scorer.centre[layout.slots[row.name]] for row in shown]
    for row, mean in zip(shown, _standardized(scorer, group, shown) if standardized else means):
        target, source = (nodes[name] for name in row.labels)
        covariance = row.kind in COVARIANCES
        kinds = [CORRELATIONS[COVARIANCES.index(row.kind)]] if covariance else []
        forms = [row, *(description.find(kind, *row.labels, group=group) for kind in kinds)]
        fixed = any(form and not layout.varies(form.name) for form in forms)
        loading = row.kind in ("loading", "discrimination")
        yield Edge(
            row.name, source, target, _number(mean, standardized), fixed, covariance, loading
        )
    # A nominal item has a slope for each option, and other arrows have no parameter at all.
    drawn = {row.labels for row in rows}
    sources = {name: item.nodes or [str(item.source)] for name, item in description.items.items()}
    for name, own in (sources | description.products).items():
        for x in dict.fromkeys(x for x in own if x in nodes and (name, x) not in drawn):
            label = f"{name} {x}" if own[1:] else name
            yield Edge(label, nodes[x], nodes[name], "", False, loading=name in sources)


def _standardized(scorer: Scorer, group: str | None, rows: list[Parameter]) -> list[float]:
    layout, description = scorer.layout, scorer.layout.description
    found = standardization.standardized(layout, scorer.draws) if description.measures else {}
    # That solution leaves out what is the same in every draw, for which one draw will do.
    values = scorer.draws[:1, :1] if description.measures else scorer.draws
    system = System(layout, group)
    paths, spread = system.matrices(values)
    whole, residual = (
        np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
        for matrix in (sum(system.moments(paths, spread)[1:]), spread)
    )

    def rescaled(row: Parameter) -> Array:
        sd = residual if row.kind in COVARIANCES else whole
        target, source = (sd[..., system.place[n]] if n in system.place else 1 for n in row.labels)
        own = values[..., layout.slots[row.name]]
        top, bottom = (own, source * target) if row.kind in COVARIANCES else (own * source, target)
        return top / np.where(bottom == 0, 1.0, bottom)

    draws = (found.get(name_of(row.kind, row.labels, group)) for row in rows)
    return [float(np.mean(rescaled(row) if own is None else own)) for row, own in zip(rows, draws)]


def _number(value: float, standardized: bool) -> str:
    """Two decimals, unless the data's units make those too many or too few."""
    if standardized or 0.01 <= abs(value) < 100:
        return f"{value:z.2f}"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.2g}"


def _text(text: str) -> Array:
    """Half the width and height of text, in inches."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font, lines = FontProperties(size=_FONT), text.split("\n")
    width = max(text_to_path.get_text_width_height_descent(x, font, False)[0] for x in lines)
    return np.array([width, 1.25 * _FONT * len(lines)]) / 144


def _label(name: str, latent: bool) -> str:
    return literal(name, 20 if latent else 28)


def _node(name: str, latent: bool) -> Node:
    text = _text(_label(name, latent))
    half = np.maximum(1.35 * text + 0.08, [0.42, 0.22]) if latent else text + np.array([0.1, 0.06])
    return Node(name, latent, np.maximum(half, [0.22, 0]))


def _draw(axes: Any, nodes: list[Node], edges: list[Edge]) -> None:
    """Each shape, arrow and label has its variable's or parameter's name as its ``gid``."""
    from matplotlib.patches import Ellipse, FancyArrowPatch, Rectangle
    from matplotlib.path import Path

    centred = {"ha": "center", "va": "center", "zorder": 4}
    for node in nodes:
        style: dict[str, Any] = {"edgecolor": _INK, "linewidth": 0.9, "zorder": 3, "gid": node.name}
        if node.latent:
            axes.add_patch(Ellipse(tuple(node.centre), *2 * node.half, facecolor=_FILL, **style))
        else:
            corner = tuple(node.centre - node.half)
            axes.add_patch(Rectangle(corner, *2 * node.half, facecolor="white", **style))
        text = _label(node.name, node.latent)
        axes.text(*node.centre, text, fontsize=_FONT, color=_INK, gid=node.name, **centred)
    for edge in edges:
        colour = _MUTED if edge.covariance else _INK
        arrow = FancyArrowPatch(
            path=Path(edge.controls, [Path.MOVETO, *[Path.CURVE4] * 3]),
            arrowstyle="<|-|>" if edge.covariance else "-|>",
            mutation_scale=9,
            linestyle="--" if edge.fixed else "-",
            linewidth=0.8,
            color=colour,
            gid=edge.name,
        )
        axes.add_artist(arrow)
        if edge.label:
            behind = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            look = {"fontsize": _SMALL_FONT, "color": colour, "bbox": behind}
            axes.text(*edge.spot, edge.label, gid=edge.name, **look, **centred)
