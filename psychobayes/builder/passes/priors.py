"""Puts the user's priors on rows, and turns nested priors into rows of their own."""

from collections import defaultdict
from collections.abc import Container, Mapping
from itertools import product

import numpy as np

from psychobayes.builder.parameter_forms import claimed_form, make_primary, settable
from psychobayes.errors import ModelError, suggestion
from psychobayes.spec import Description, Parameter, Prior

POOLED_FROM = 9  # slopes


def set_priors(description: Description, priors: Mapping[str, Prior]) -> None:
    """A specific name overrides a general one, in whatever order they are given."""
    if not isinstance(priors, Mapping):
        raise ModelError("priors= takes a dict, such as {'guessing': pb.Prior('Beta', ...)}.")
    selector = description.selector()
    settled: dict[str, int] = {}
    for pattern in sorted(priors, key=selector.specificity, reverse=True):
        prior, rank = priors[pattern], selector.specificity(pattern)
        if not isinstance(prior, Prior):
            raise ModelError(f"The prior for {pattern!r} must be a pb.Prior, not {prior!r}.")
        rows = _open_rows(description, settable(selector.rows(pattern)), pattern)
        rows = [row for row in rows if settled.get(description.source(row.name).name, 0) <= rank]
        if rows:
            labels = rows[0].labels[: rank // 2]
            prior = _unnest(
                description, prior, rows[0].kind, labels, rows[0].group if rank % 2 else None
            )
        for row in rows:
            make_primary(description, row)
            source = description.source(row.name)
            if source.own_prior and source.prior != prior:
                raise ModelError(f"{source.name} is given two priors: {source.prior} and {prior}.")
            source.prior, source.own_prior, settled[source.name] = prior, True, rank

    # A family's default may nest too.
    shared: dict[tuple[str, Prior], Prior] = {}
    for row in list(description):
        if row.free and row.prior is not None:
            if (row.kind, row.prior) not in shared:
                shared[row.kind, row.prior] = _unnest(description, row.prior, row.kind, (), None)
            row.prior = shared[row.kind, row.prior]


def pool_slopes(description: Description, own_families: Container[str]) -> None:
    """Let the slopes of a longer test learn their common scale.

    Wide independent priors add up: J of them favour steep slopes as much as J persons would
    resist, which squeezes the scores when items are many and persons few. A shared scale cancels
    that, and heavy tails leave a single steep item alone.
    """
    slopes: dict[tuple[str, str | None], dict[str, Parameter]] = defaultdict(dict)
    for item in (item for item in description.items.values() if item.family not in own_families):
        nodes = (node for node in item.nodes if node in description.latents)
        for node, group in product(
            (n for n in nodes if n not in description.linear), description.groups
        ):
            for name in np.ravel(item.slope(node)):
                row = description[description.in_group(name, group)]
                if row.free and not row.own_prior and row.bounds[0] < 0:
                    slopes[node, row.group][row.name] = row
    for (latent, group), rows in slopes.items():
        if len(rows) >= POOLED_FROM:
            scale = Parameter("discrimination_scale", (latent,), group, lower=0.0, own_prior=True)
            scale.prior = Prior("LogNormal", mu=0.3, sigma=0.6)
            prior = Prior("StudentT", nu=8, mu=0, sigma=description.add(scale))
            for row in rows.values():
                row.prior = prior


def check_priors(description: Description) -> None:
    for row in description:
        _check(description, row)


def _open_rows(description: Description, rows: list[Parameter], pattern: str) -> list[Parameter]:
    """A broad name passes over rows that are fixed, or are spoken for in their other form."""
    free = [row for row in rows if description.source(row.name).value is None]
    if not free:
        raise ModelError(
            f"{pattern!r} has a prior, but is fixed at {description.source(rows[0].name).value:g}. "
            f"Remove the prior, or add pb.Free({pattern!r})."
        )
    return [row for row in free if claimed_form(description, row) is None] or free


def _unnest(
    description: Description, prior: Prior, kind: str, labels: tuple[str, ...], group: str | None
) -> Prior:
    arguments = dict(prior.arguments)
    for argument, inner in prior.arguments.items():
        if isinstance(inner, Prior):
            row = Parameter(f"{kind}_{argument}", labels, group, own_prior=True)
            row.prior = _unnest(description, inner, row.kind, labels, group)
            row.lower, row.upper = prior.form.arguments[argument]
            arguments[argument] = description.add(row)
    return Prior(prior.distribution, **arguments)


def _check(description: Description, row: Parameter) -> None:
    if row.value is not None and not row.lower <= row.value <= row.upper:
        raise ModelError(f"{row.name} is fixed at {row.value:g}, which is beyond its limits.")
    if not row.free or row.prior is None:
        return
    low, high = row.bounds
    if low >= high:
        raise ModelError(
            f"{row.name} lies between {row.lower:g} and {row.upper:g}, where its prior "
            f"{row.prior} has no mass."
        )
    for parent in row.prior.parents:
        if parent not in description.parameters or row.own_prior > description[parent].own_prior:
            raise ModelError(
                f"The prior of {row.name} refers to {parent!r}, which is not a number or a "
                f"hyperparameter. {suggestion(parent, description.parameters)}"
            )
    if row.own_prior and row.prior.parents and row.bounds != row.prior.support:
        raise ModelError(
            f"{row.name} lies between {low:g} and {high:g}, so its hierarchical prior would be cut "
            "off. Use one that keeps within those limits, such as LogNormal or LogitNormal."
        )
