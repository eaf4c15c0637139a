"""Differential item functioning, from groups that were calibrated apart."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from psychobayes._util.arrays import NUMPY, Array
from psychobayes.errors import ModelError
from psychobayes.evaluation.predictive.replicates import item_points
from psychobayes.likelihood import Nodes, systems
from psychobayes.prediction.scoring import Scorer
from psychobayes.spec import Description
from psychobayes.spec.families import BUILT_IN, family_of

LINE = Nodes(1, 0.2, 4.0)
_DRAWS = 1000
_ANCHOR_P = 0.02  # an item with a smaller p-value does not link the scales


def check_comparable(description: Description) -> None:
    items = description.items.values()
    loaded = [
        row.labels[0]
        for row in description
        if row.kind == "loading" and row.labels[0] in description.measures
    ]
    plain = all(
        i.family in BUILT_IN
        and i.family != "rsm"
        and not i.weights
        and isinstance(i.arguments.get("discrimination"), str)
        for i in items
    )
    explained = any(
        row.kind == "severity" or row.labels[:1] in (("difficulty",), ("discrimination",))
        for row in description
    )
    others = description.classes or description.cluster or description.products or explained
    if others or not plain or len(set(loaded)) < len(loaded) or not (items or loaded):
        raise ModelError(
            "dif() needs indicators with one slope and locations of their own, without classes or "
            "clusters. For a rating scale use family='pcm'; otherwise pb.Groups and ppmc()."
        )


@dataclass
class Indicator:
    """Its parameters under each draw, on one group's standardized trait."""

    slope: Array
    locations: Array  # draws x intercepts
    rest: dict[str, Array]  # asymptotes; or for a continuous one, its residual variance

    def on(self, mean: Array, sd: Array) -> Indicator:
        """On the scale where the group's trait has this mean and SD."""
        return Indicator(
            self.slope / sd, self.locations - (self.slope * mean / sd)[:, None], self.rest
        )


def _indicators(scorer: Scorer, position: int) -> dict[str, dict[str, Indicator]]:
    """By latent variable and name."""
    layout, description, draws = scorer.layout, scorer.layout.description, scorer.spread(_DRAWS)
    system, group = systems(layout)[position], description.groups[position]
    found: dict[str, dict[str, Indicator]] = {}
    moments = [system.overall(*system.matrices(some)) for some in system.chunks(draws)]
    mean = np.concatenate([own for own, _ in moments])
    variance = np.concatenate([np.diagonal(own, axis1=1, axis2=2) for _, own in moments])

    def value(name: object) -> Array:
        return draws[:, layout.slots[description.in_group(str(name), group)]]

    def add(
        name: str, latent: str, slope: Array, locations: list[Array], rest: dict[str, Array]
    ) -> None:
        node = system.place[latent]
        own = np.column_stack(locations) + (slope * mean[:, node])[:, None]
        found.setdefault(latent, {})[name] = Indicator(
            slope * np.sqrt(variance[:, node]), own, rest
        )

    for item in description.items.values():
        rest: dict[str, Array] = {
            kind: value(item.arguments[kind])
            for kind in ("guessing", "slip")
            if kind in item.arguments
        }
        add(
            item.name,
            item.latent,
            value(item.arguments["discrimination"]),
            list(map(value, item.arguments["intercept"])),
            rest,
        )
    for row in description:
        if (
            row.kind == "loading"
            and row.labels[0] in description.measures
            and row.group in (None, group)
        ):
            name, latent = row.labels
            rest = {"variance": value(f"residual_variance[{name}]")}
            add(name, latent, value(row.name), [value(f"intercept[{name}]")], rest)
    return found


def _gaps(reference: Indicator, own: Indicator) -> Array:
    return np.column_stack([own.slope - reference.slope, own.locations - reference.locations])


def _p_value(gaps: Array) -> float:
    """The posterior probability outside the contour through no difference (Box & Tiao 1973)."""
    mean, sd = gaps.mean(axis=0), gaps.std(axis=0)
    varies = sd > 1e-9 * sd.max()
    z = (mean / np.where(varies, sd, 1))[varies]
    return float(
        stats.chi2.sf(z @ np.linalg.solve(np.atleast_2d(np.corrcoef(gaps[:, varies].T)), z), len(z))
    )


def _link(reference: list[Indicator], own: list[Indicator], anchors: Array) -> tuple[Array, Array]:
    """The group's mean and SD in each draw, from a precision-weighted mean over the anchors."""
    pairs = [(reference[n], own[n]) for n in np.flatnonzero(anchors)]
    middle = np.array([(a.slope + b.slope).mean() / 2 for a, b in pairs])
    weights = middle / np.array([a.slope.var() + b.slope.var() + 1e-12 for a, b in pairs])
    sd = (
        weights
        @ np.array([b.slope for _, b in pairs])
        / (weights @ np.array([a.slope for a, _ in pairs]))
    )
    top, bottom = np.zeros((2, len(sd)))
    for (a, b), slope in zip(pairs, middle):
        gaps = b.locations - a.locations
        weights = slope * np.linalg.solve(np.atleast_2d(np.cov(gaps.T)), np.ones(gaps.shape[1]))
        top, bottom = top + gaps @ weights, bottom + weights.sum() * (a.slope + b.slope / sd) / 2
    return top / bottom, sd


def _anchors(reference: list[Indicator], own: list[Indicator]) -> Array:
    """From the half of the items whose shifts lie closest together, keep all that agree."""
    shifts = np.array(
        [
            (b.locations - a.locations).mean() / ((a.slope + b.slope).mean() / 2)
            for a, b in zip(reference, own)
        ]
    )
    order, half = np.argsort(shifts), len(shifts) // 2 + 1
    first = np.argmin(shifts[order][half - 1 :] - shifts[order][: len(shifts) - half + 1])
    anchors = np.isin(np.arange(len(shifts)), order[first : first + half])
    for _ in range(10):
        link = _link(reference, own, anchors)
        p = np.array([_p_value(_gaps(a, b.on(*link))) for a, b in zip(reference, own)])
        anchors, before = p >= min(_ANCHOR_P, np.sort(p)[-half]), anchors
        if (anchors == before).all():
            break
    return anchors


def curves(scorer: Scorer, name: str, indicator: Indicator, theta: Array) -> tuple[Array, Array]:
    """The expected score and its variance, as draws x points."""
    item = scorer.layout.description.items.get(name)
    if item is None:
        return indicator.locations + indicator.slope[:, None] * theta, indicator.rest["variance"][
            :, None
        ]
    p = {"discrimination": indicator.slope, "intercept": indicator.locations.T, **indicator.rest}
    logs = family_of(item, {}).log_probabilities(
        NUMPY, theta, {k: x[..., None] for k, x in p.items()}
    )
    points = np.array(item_points(item))
    mean, square = (np.tensordot(x, np.exp(logs), 1) for x in (points, points**2))
    return mean, square - mean**2


def dif(scorer: Scorer) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, list[Indicator]]]:
    """The items' table; the groups'; and each item in each group, on the first group's scale."""
    description, first = scorer.layout.description, _indicators(scorer, 0)
    rows = {}
    impact = {}
    aligned = {name: [own] for scale in first.values() for name, own in scale.items()}
    for position, group in list(enumerate(description.groups))[1:]:
        for latent, scale in _indicators(scorer, position).items():
            if len(scale) < 3:
                raise ModelError(f"{latent!r} has {len(scale)} indicators, but dif() needs three.")
            reference, own = list(first[latent].values()), list(scale.values())
            mean, sd = _link(reference, own, anchors := _anchors(reference, own))
            impact[latent, group] = {**_summary("mean", mean), **_summary("sd", sd)}
            theta = mean[:, None] + sd[:, None] * LINE.z[0]
            for name, a, b, anchor in zip(scale, reference, (x.on(mean, sd) for x in own), anchors):
                aligned[name].append(b)
                (expected, noise), (theirs, _) = (curves(scorer, name, x, theta) for x in (a, b))
                centre = expected @ LINE.weights
                spread = np.sqrt(((expected - centre[:, None]) ** 2 + noise) @ LINE.weights)
                gaps = (theirs - expected) / spread[:, None]
                rows[name, group] = {
                    **_summary("signed", gaps @ LINE.weights),
                    **_summary("unsigned", np.sqrt(gaps**2 @ LINE.weights)),
                    "p_value": _p_value(_gaps(a, b)),
                    "anchor": bool(anchor),
                }
    table = pd.DataFrame.from_dict(rows, "index").rename_axis(["item", "group"])
    table["flagged"] = stats.false_discovery_control(table.p_value) < 0.05
    return table, pd.DataFrame.from_dict(impact, "index").rename_axis(["latent", "group"]), aligned


def _summary(name: str, draws: Array) -> dict[str, float]:
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return {name: draws.mean(), f"{name}_lower": lower, f"{name}_upper": upper}
