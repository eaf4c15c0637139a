"""Where the parts of a path diagram go. All lengths are in inches, and y runs down the page.

Variables that explain nothing stand in one column, and the others in layers to its left, each
level with what it explains. A short search then moves them out of the way of arrows.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from psychobayes._util.arrays import Array

_GAP, _BLOCK_GAP, _LAYER_GAP, _CLEARANCE = 0.13, 0.22, 1.25, 0.22
_ALONG = np.linspace(0, 1, 41)[:, None]


@dataclass
class Node:
    name: str
    latent: bool
    half: Array  # of its width and height
    centre: Array = field(default_factory=lambda: np.zeros(2))
    final: bool = False  # in the column of variables that explain nothing

    def reach(self, points: Array, margin: float = 0.0) -> Array:
        """Below 1 for the points inside, and 1 on the outline."""
        scaled = np.abs(points - self.centre) / (self.half + margin)
        return np.linalg.norm(scaled, axis=-1) if self.latent else scaled.max(axis=-1)

    def port(self, towards: Array) -> Array:
        """Where an arrow meets the outline. In a column that is the side, clear of neighbours."""
        gap = towards - self.centre
        if self.final and abs(gap[0]) > self.half[0]:
            return self.centre + np.array([np.sign(gap[0]) * self.half[0], 0])
        return self.centre + gap / max(float(self.reach(towards)), 1e-9)


@dataclass
class Edge:
    """A path from `source` to `target`, or their covariance."""

    name: str
    source: Node
    target: Node
    label: str
    fixed: bool
    covariance: bool = False
    loading: bool = False
    controls: Array = field(default_factory=lambda: np.zeros((4, 2)))  # of a cubic Bezier curve
    spot: Array = field(default_factory=lambda: np.zeros(2))  # of the label

    def points(self, t: Array = _ALONG) -> Array:
        weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        return weights @ self.controls

    def ends(self) -> Array:
        end = self.target.port(self.source.centre)
        return np.array([self.source.port(end), end])

    @property
    def half(self) -> Array:
        """Of the label's width and height."""
        return np.array([0.03 + 0.034 * len(self.label), 0.075])


def arrange(nodes: list[Node], edges: list[Edge]) -> Array:
    """Place the nodes, arrows and labels. Returns two opposite corners of it all."""
    paths = [edge for edge in edges if not edge.covariance]
    inner, columns = _layer(nodes, paths)
    _untangle(nodes, paths, inner, columns)
    pairs = {(edge.source.name, edge.target.name) for edge in paths}
    for edge in edges:
        if edge.covariance:
            edge.controls = _arc(edge, nodes)
            continue
        start, end = edge.ends()
        mutual = (edge.target.name, edge.source.name) in pairs
        edge.controls = np.linspace(start, end, 4) + 0.09 * mutual * _normal(end - start)
    _place_labels(nodes, edges)
    corners = [node.centre + side * node.half for node in nodes for side in (-1, 1)]
    corners += [edge.spot + side * edge.half for edge in edges for side in (-1, 1)]
    everything = np.vstack([corners, *(edge.points() for edge in edges)])
    return np.array([everything.min(axis=0), everything.max(axis=0)])


def _layer(nodes: list[Node], paths: list[Edge]) -> tuple[list[Node], list[float]]:
    """A first placing. Returns the nodes to the left of the final column, and their columns."""
    children = {n.name: [e.target for e in paths if e.source is n] for n in nodes}
    heights: dict[str, int] = {}

    def height(node: Node, above: frozenset[str]) -> int:
        if node.name not in heights:  # an arrow that closes a loop is passed over
            below = [child for child in children[node.name] if child.name not in above]
            own = (1 + height(child, above | {node.name}) for child in below)
            heights[node.name] = max(own, default=0)
        return heights[node.name]

    for node in nodes:
        node.final = height(node, frozenset()) == 0
    opposite = _opposite(nodes, paths)
    layers = [
        [node for node in nodes if heights[node.name] == n and node.name not in opposite]
        for n in range(max(heights.values()) + 1)
    ]
    _stack(layers[0], paths, opposite)
    middle = max(node.half[0] for node in layers[0])
    right = [node for node in nodes if node.name in opposite]
    border = middle
    columns: list[float] = []
    for layer in [*layers[1:], right]:
        if not layer:
            continue
        wanted = [np.mean([c.centre[1] for c in _anchors(node, paths)]) for node in layer]
        for node, y in zip(layer, _apart(layer, np.array(wanted))):
            node.centre[1] = y
        own = [edge for edge in paths if any(edge.source is node for node in layer)]
        rise = max(abs(edge.source.centre[1] - edge.target.centre[1]) for edge in own)
        crowd = len(own) / len({edge.target.name for edge in own})
        gap = max(_LAYER_GAP + 0.9 * min(crowd - 1, 4), 0.6 * rise)
        half = max(node.half[0] for node in layer)
        x = middle + gap + half if layer is right else -(border + gap + half)
        for node in layer:
            node.centre[0] = x
        if layer is not right:
            border, columns = half - x, [*columns, x]
    return [node for layer in layers[1:] for node in layer], columns


def _anchors(node: Node, paths: list[Edge]) -> list[Node]:
    """What a variable stands level with: its indicators, or else all that it explains."""
    own = [edge for edge in paths if edge.source is node]
    return [edge.target for edge in own if edge.loading] or [edge.target for edge in own]


def _opposite(nodes: list[Node], paths: list[Edge]) -> set[str]:
    """General factors, and the covariates of single indicators, go to the right of the items."""
    explained = {edge.target.name for edge in paths}
    items = {edge.target.name for edge in paths if edge.loading and edge.target.final}
    spans = {n.name: {e.target.name for e in paths if e.source is n} for n in nodes}
    factors = [spans[node.name] for node in nodes if node.latent and spans[node.name]]
    found = set()
    for node in nodes:
        span = spans[node.name]
        specific = sum(own < span and len(own) < len(span) - 1 for own in factors)
        if node.name not in explained and span and span <= items:
            found |= {node.name} if specific > 1 or not node.latent else set()
    return found


def _stack(column: list[Node], paths: list[Edge], opposite: set[str]) -> None:
    """Each factor's indicators together, in the model's order."""
    owners: dict[str, str] = {}
    items = {edge.target.name for edge in paths if edge.loading}
    for edge in (edge for edge in paths if edge.loading and edge.source.name not in opposite):
        owners.setdefault(edge.target.name, edge.source.name)
    blocks: dict[str | None, list[Node]] = {}
    for node in column:
        blocks.setdefault(owners.get(node.name), []).append(node)
    y, width = 0.0, max(node.half[0] for node in column)
    for block in blocks.values():
        for node in block:
            arrows = sum(edge.target is node for edge in paths)
            room = _GAP + 0.08 * min(max(arrows - 1, 0), 4) + 0.4 * (node.name not in items)
            node.half[0] = node.half[0] if node.latent else width
            node.centre[1] = y + node.half[1] + room / 2
            y += 2 * node.half[1] + room
        y += _BLOCK_GAP


def _apart(layer: list[Node], wanted: Array) -> Array:
    """The heights nearest to those wanted at which the nodes keep their distance."""
    from scipy.optimize import isotonic_regression

    order = np.argsort(wanted.round(6), kind="stable")
    sizes = np.array([2 * n.half[1] + (0.55 if n.latent else _GAP) for n in layer])[order]
    if len(layer) > 1 and np.ptp(wanted) < 0.5:  # their arrows fan out over the same targets
        sizes += 0.4
    offsets, found = np.cumsum(sizes) - sizes / 2, np.empty(len(layer))
    found[order] = isotonic_regression(wanted[order] - offsets).x + offsets
    return found


def _untangle(
    nodes: list[Node], paths: list[Edge], inner: list[Node], columns: list[float]
) -> None:
    """Move one node at a time, while that takes arrows off nodes and off each other."""
    homes = [node.centre.copy() for node in inner]
    for _ in range(3):
        moved = False
        for node, home in zip(inner, homes):
            touching = [edge.source is node or edge.target is node for edge in paths]
            own = [edge for edge, touches in zip(paths, touching) if touches]
            rest = np.array([e.ends() for e, touches in zip(paths, touching) if not touches])
            rest = rest.reshape(-1, 2, 2)
            before = node.centre
            best, least = before, _clutter(node, home, nodes, own, rest)
            steps = np.arange(-5, 6) * 0.35 if least >= 2 else ()
            for place in (np.array([x, home[1] + step]) for step in steps for x in columns):
                node.centre = place
                if (cost := _clutter(node, home, nodes, own, rest)) < least - 1e-6:
                    best, least = place, cost
            node.centre, moved = best, moved or best is not before
        if not moved:
            return


def _clutter(node: Node, home: Array, nodes: list[Node], own: list[Edge], rest: Array) -> float:
    """The cost of a node's place, given its own arrows and the two ends of all others."""
    others = [other for other in nodes if other is not node]
    centres, halves = np.array([(other.centre, other.half) for other in others]).swapaxes(0, 1)
    if (np.abs(centres - node.centre) < halves + node.half + [0.5, 0.1]).all(axis=1).any():
        return 1e6
    ends = np.array([edge.ends() for edge in own])
    margins = np.array([[0.0 if other.final else 0.1] for other in others])
    inside = np.abs(_lines(ends)[:, :, None] - centres) < halves + margins
    strangers = [[o is not e.source and o is not e.target for o in others] for e in own]
    hits = (inside.all(axis=-1).any(axis=1) & strangers).sum()
    hits += (node.reach(_lines(rest), _CLEARANCE) < 1).any(axis=1).sum()
    crossings = int((_straddles(ends, rest) & _straddles(rest, ends).T).sum())
    backwards = sum(edge.source.centre[0] > edge.target.centre[0] for edge in own)
    cramped = (np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) < 0.6).sum()
    away = np.abs(node.centre - home) @ [0.2, 0.8]
    return float(10 * hits + 4 * cramped + 2 * backwards + 0.6 * min(crossings, 3) + away)


def _lines(ends: Array) -> Array:
    return ends[:, :1] + _ALONG * (ends[:, 1:] - ends[:, :1])


def _straddles(lines: Array, others: Array) -> Array:
    """lines x others: whether the other's ends lie on either side of the line."""
    along = (lines[:, 1] - lines[:, 0])[:, None, None]
    to = others - lines[:, None, :1]
    return (along[..., 0] * to[..., 1] - along[..., 1] * to[..., 0]).prod(axis=-1) < -1e-9


def _normal(direction: Array) -> Array:
    return np.array([-direction[1], direction[0]]) / max(float(np.linalg.norm(direction)), 1e-9)


def _arc(edge: Edge, nodes: list[Node]) -> Array:
    """The shallowest bow that clears other nodes, by preference away from the final column."""
    a, b = edge.source, edge.target
    normal = _normal(b.centre - a.centre)
    outward = 1 if (a.final and b.final) or a.centre[0] + b.centre[0] > 0 else -1
    normal *= np.sign(normal[0] * outward) or 1
    span = math.dist(a.centre, b.centre)
    roundness = 0.75 if a.final and b.final else 0.33  # neighbours in a column need more room
    depth = 0.25 + roundness * min(span, 12.0)
    options = []
    for side in (1, 1.5, -1, 2.2, -1.5, -2.2):
        start, end = (node.port(node.centre + 99 * side * normal) for node in (a, b))
        bow = side * depth * normal
        edge.controls = np.array([start, start + bow, end + bow, end])
        points = edge.points()
        hits = sum((n.reach(points, 0.03) < 1).any() for n in nodes if n is not a and n is not b)
        if not hits:
            return edge.controls
        options.append((hits, edge.controls))
    return min(options, key=lambda option: option[0])[1]


def _place_labels(nodes: list[Node], edges: list[Edge]) -> None:
    """Slide each label along its arrow, to where it covers the least."""
    if not edges:
        return
    t = np.linspace(0.14, 0.86, 37)[:, None]
    lines = np.array([edge.points(np.linspace(0, 1, 81)[:, None]) for edge in edges])
    boxes = np.array(
        [(n.centre, n.half) for n in nodes] + [(np.full(2, np.inf), e.half) for e in edges]
    )
    for _ in range(2):
        for n, edge in enumerate(edges):
            spots, boxes[len(nodes) + n, 0] = edge.points(t), np.inf
            overlap = (boxes[:, 1] + edge.half + 0.01 - np.abs(spots[:, None] - boxes[:, 0])).clip(
                0
            )
            covered = overlap.prod(axis=-1)
            near = np.abs(spots[:, None, None] - np.delete(lines, n, axis=0)) < edge.half
            cost = 6 * (covered > 0).sum(axis=1) + 300 * covered.sum(axis=1)
            cost += 1.5 * near.all(axis=-1).any(axis=-1).sum(axis=-1)
            cost += 2 * np.abs(t[:, 0] - (0.62 if edge.loading else 0.5))
            edge.spot = boxes[len(nodes) + n, 0] = spots[cost.argmin()]
