"""The description: all that is printed, fitted and saved of a model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import MISSING, Coding, Grouping, Measure, Reading, Responses, Sample
from psychobayes.data.cell_values import as_answers, fold
from psychobayes.data.parse_errors import absent_column
from psychobayes.data.variables import check_clusters, cluster_codes
from psychobayes.errors import DataError, ModelError, listing, suggestion
from psychobayes.spec.discrete_latents import SHARES, Classes, Table
from psychobayes.spec.parameters import (
    COVARIANCES,
    PATHS,
    PRIOR_FORM_PREFIX,
    Parameter,
    name_of,
    squeeze,
)
from psychobayes.spec.scale_reference import ScaleReference

ONE = "_one"  # a row that is fixed at 1


@dataclass
class Item:
    """A discrete response, and the parameters that its family's arguments stand for.

    Its family's theta is its `latent`; or with `weights`, a weighted sum of several nodes. An item
    of discrete latent variables has a `table` in place of arguments. So has a report of the true
    category of another item, its `source`: there the entries are logits, one a category.
    """

    name: str
    latent: str
    family: str
    link: str
    coding: Coding
    arguments: dict[str, str | list[str]] = field(default_factory=dict)
    table: Table | None = None
    weights: dict[str, str] = field(default_factory=dict)
    source: str | None = None
    unseen: bool = False  # known only through reports
    answered: str | None = None  # it says whether this item or measure has a value

    @property
    def nodes(self) -> list[str]:
        """The continuous variables on which it depends."""
        return [] if self.table else list(self.weights) or [self.latent]

    def slope(self, node: str) -> str | list[str]:
        """The parameter, or parameters, that users know as its slope on a node."""
        if self.weights.get(node, ONE) != ONE:
            return self.weights[node]
        return self.arguments.get("discrimination", []) if node == self.latent else []

    @property
    def boundaries(self) -> list[str]:
        labels = self.coding.labels
        return [f"{low}/{high}" for low, high in zip(labels, labels[1:])]  # noqa: RUF007


@dataclass
class Ordering:
    """Parameters that increase; if `slope` names one, they do so while it is positive.

    An `intrinsic` ordering belongs to a family, and binds only the form that is not derived.
    """

    names: list[str]
    slope: str | None = None
    intrinsic: bool = False


@dataclass
class Closure:
    """Parameters that sum to 1 (a ``"simplex"``), ``"sum"`` to 0, or have a ``"product"`` of 1.

    With `slack`, a simplex sums to at most 1. In a finished description the first is derived from
    the rest, and its prior still counts.
    """

    names: list[str]
    kind: str = "simplex"
    slack: bool = False


@dataclass
class Description:
    latents: list[str] = field(default_factory=list)
    items: dict[str, Item] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    orderings: list[Ordering] = field(default_factory=list)
    scales: list[str] = field(default_factory=list)  # how each scale is set, in words
    equations: dict[str, str] = field(default_factory=dict)  # by family
    reading: Reading = field(default_factory=Reading)
    measures: dict[str, Measure] = field(default_factory=dict)  # continuous observed variables
    grouping: Grouping | None = None
    cluster: str | None = None  # the column
    between: list[str] = field(default_factory=list)  # the variables that vary only over clusters
    components: dict[str, str] = field(default_factory=dict)  # each measure's part between clusters
    classes: Classes | None = None
    closures: list[Closure] = field(default_factory=list)
    products: dict[str, list[str]] = field(default_factory=dict)  # nodes that multiply others
    effects: list[str] = field(default_factory=list)  # latents that deviate from 0, in given units
    noise: list[str] = field(default_factory=list)  # effects that two items' residuals share
    linear: list[str] = field(default_factory=list)  # traits whose units are not the items'
    structured: bool = False  # items or products share the model with linear equations
    products_observed: bool = False  # each product is known for every person in the fit
    references: dict[str, ScaleReference] = field(default_factory=dict)  # by latent variable

    @property
    def traits(self) -> list[str]:
        """The continuous latent variables that discrete items measure."""
        measured = {node for item in self.items.values() for node in item.nodes}
        return [latent for latent in self.latents if latent in measured]

    @property
    def predicting(self) -> list[str]:
        """The skills that are covariates of continuous variables. No column holds them."""
        return [name for name in self.measures if self.classes and name in self.classes.skills]

    @property
    def class_labels(self) -> list[str]:
        """The classes that have parameters of their own."""
        classes = self.classes
        return classes.variables[classes.name] if classes and classes.mixture else []

    @property
    def group_labels(self) -> list[str]:
        """The known groups. Beside classes they name their column, so that no two labels agree."""
        if self.grouping is None:
            return []
        prefix = f"{self.grouping.column}=" if self.class_labels else ""
        return [f"{prefix}{label}" for label in self.grouping.labels]

    @property
    def groups(self) -> list[str | None]:
        """Every population with parameters of its own: each class within each known group."""
        classes, known = self.class_labels, self.group_labels
        return [*([f"{c}, {g}" for g in known for c in classes] or classes or known)] or [None]

    def scopes(self, group: str | None) -> tuple[str | None, ...]:
        """The values of `Parameter.group` that apply in a population, the narrowest first."""
        if group and self.grouping and self.class_labels and group[0].isdigit():
            return group, *group.split(", ", 1), None
        return group, None

    def locate(self, group: Any, by_class: bool = True) -> tuple[int, str, str]:
        """The position, column and label of a group or class, by default the first.

        As in the data, type and case do not matter.
        """
        column, labels = (self.grouping.column, self.grouping.labels) if self.grouping else ("", ())
        if by_class and self.classes and self.classes.mixture:
            column, labels = self.classes.name, tuple(map(int, self.class_labels))
        if group is not None and not labels:
            raise ModelError(f"This model has no groups, so leave out group={group!r}.")
        if not labels:
            return 0, "", ""
        given = labels if group is None else as_answers([group]) if np.isscalar(group) else ()
        folded = [fold(label) for label in labels]
        if not given or fold(given[0]) not in folded:
            raise ModelError(
                f"The model has no group {group!r}. It has {listing(map(repr, labels))}."
            )
        position = folded.index(fold(given[0]))
        return position, column, str(labels[position])

    def members(self, sample: Sample, position: int) -> Array:
        """Which rows may belong to the population at this position of `groups`."""
        return sample.groups == position // max(1, len(self.class_labels))

    def dropped(self, sample: Sample) -> Array:
        """Which rows are left out of the fit for a missing covariate."""
        return np.isnan(sample.values[:, [m.exogenous for m in self.measures.values()]]).any(axis=1)

    def across_classes(self, row: Parameter) -> list[Parameter]:
        """A row's counterpart in each class; or only the row, if the classes share it."""
        own, comma, rest = (row.group or "").partition(", ")
        if row.kind in SHARES and self.class_labels:
            names = [name_of(row.kind, (row.labels[0], c), row.group) for c in self.class_labels]
        elif own in self.class_labels:
            names = [name_of(row.kind, row.labels, c + comma + rest) for c in self.class_labels]
        else:
            return [row]
        return [self[name] for name in names] if self.parameters.keys() >= set(names) else [row]

    def __getitem__(self, name: str) -> Parameter:
        return self.parameters[name]

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.parameters.values())

    def add(self, row: Parameter) -> str:
        if row.name in self.parameters:
            raise ModelError(f"Two parameters are named {row.name}. Rename an item or a latent.")
        self.parameters[row.name] = row
        return row.name

    def source(self, name: str) -> Parameter:
        """The row that holds this parameter's value: itself, or the one that it equals."""
        row = self[name]
        return row if row.equal_to is None else self.source(row.equal_to)

    def get_sampled_form(self, name: str) -> Parameter:
        """The auxiliary parameter that is sampled for this one, or else the parameter itself."""
        for prefix in (PRIOR_FORM_PREFIX, "_"):
            if prefix + name in self.parameters:
                return self[prefix + name]
        return self[name]

    def in_group(self, name: str, group: str | None) -> str:
        """The name of a group's own copy of a parameter, if it has one."""
        copies = (f"{name[:-1]} | {scope}]" for scope in self.scopes(group) if scope)
        return next((own for own in copies if own in self.parameters), name)

    def find(self, kind: str, *labels: str, group: str | None = None) -> Parameter | None:
        return self.parameters.get(self.in_group(name_of(kind, labels), group))

    def covariance(self, a: str, b: str, group: str | None = None) -> Parameter | None:
        rows = (
            self.find(kind, *pair, group=group) for kind in COVARIANCES for pair in ((a, b), (b, a))
        )
        return next((row for row in rows if row), None)

    def is_linear(self, row: Parameter) -> bool:
        """Whether a row belongs to continuous variables, and not to items, traits or classes."""
        owner = row.labels[0] if row.labels else None
        if owner in self.measures or owner in self.components.values():
            return owner not in self.predicting
        if owner not in self.latents:
            return False
        return row.role in PATHS or owner in self.linear or owner not in self.traits

    def selector(self) -> Selector:
        return Selector(self)

    def encode(self, responses: Responses, partial: bool = False) -> Sample:
        """Code the data. With ``partial``, as when scoring, columns may be absent.

        A group that is then unknown has the position -1.
        """
        n, measures = len(responses), self.measures.values()
        read = [name for name, item in self.items.items() if not (item.unseen or item.answered)]
        wanted = [*read, *(part.column for measure in measures for part in measure.parts)]
        wanted = [name for name in wanted if name not in self.predicting]
        absent = [name for name in wanted if name not in responses.frame]
        others = {name.casefold() for name in responses.columns if name not in wanted}
        for name in absent:
            if not partial or len(absent) == len(wanted) or name.casefold() in others:
                raise absent_column(responses.frame, name)
        criteria = {responses.rated[name][0] for name in responses.rated if name not in self.items}
        for name in (c for c in criteria if any(i.startswith(f"{c} by ") for i in self.items)):
            new = (
                n for n, own in responses.rated.items() if own[0] == name and n not in self.items
            )
            raise DataError(
                f"The model has no severity for {listing(new)}. Fit it with those raters."
            )
        codes = np.full((n, len(self.items)), MISSING, np.int8)
        for column, item in enumerate(self.items.values()):
            if item.name in read and item.name not in absent:
                codes[:, column] = item.coding.encode(responses, item.name)
        values = np.full((n, len(measures)), np.nan)
        for column, (name, measure) in enumerate(self.measures.items()):
            if name in self.predicting:
                values[:, column] = measure.mean
            elif not any(part.column in absent for part in measure.parts):
                values[:, column] = measure.read(responses)
        seen = dict(zip([*self.items, *self.measures], [*(codes >= 0).T, *~np.isnan(values).T]))
        for column, item in enumerate(self.items.values()):
            if item.answered and item.answered not in absent:
                codes[:, column] = seen[item.answered]
        groups = np.zeros(n, int)
        if self.grouping is not None:
            unknown = partial and self.grouping.column not in responses.frame
            groups = groups - 1 if unknown else self.grouping.encode(responses)
        clusters = np.arange(n)
        if self.cluster is not None and (self.cluster in responses.frame or not partial):
            clusters = cluster_codes(responses, self.cluster)
        sample = Sample(
            responses.frame.index,
            codes,
            responses.counts,
            responses.weights,
            groups,
            values,
            clusters,
        )
        if self.cluster is not None:
            between = {n: m for n, m in enumerate(self.measures) if m in self.between}
            # Weights have no part in a score.
            own = replace(sample, weights=np.ones(n)) if partial else sample
            check_clusters(own, between, bool(self.items))
        return sample


class Selector:
    """Finds the rows that a whole or partial name means."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._rows: dict[str, list[Parameter]] = defaultdict(list)
        self._specificity: dict[str, int] = {}
        for row in (row for row in description if not row.hidden):
            for pattern, specificity in row.patterns().items():
                self._rows[pattern].append(row)
                self._specificity[pattern] = specificity

    def rows(self, pattern: str) -> list[Parameter]:
        if not isinstance(pattern, str):
            raise ModelError(f"Parameters are named by text such as 'difficulty', not {pattern!r}.")
        if squeeze(pattern) not in self._rows:
            rows = [row for row in self._description if not row.hidden]
            known = dict.fromkeys([row.kind for row in rows] + [row.name for row in rows])
            raise ModelError(
                f"No parameter is named {pattern!r}. {suggestion(pattern, known)} "
                "model.parameters lists them all."
            )
        return self._rows[squeeze(pattern)]

    def specificity(self, pattern: str) -> int:
        self.rows(pattern)
        return self._specificity[squeeze(pattern)]

    def values(self, given: Any, argument: str) -> dict[str, float]:
        """Values by whole name. A broad name takes one value for all, or one for each."""
        if given is None:
            return {}
        if not isinstance(given, Mapping | pd.Series):
            raise ModelError(
                f"{argument} takes a dict or Series from parameter names to values, such as "
                "fit.summary()['mean']."
            )
        named: dict[str, float] = {}
        for pattern in sorted(given.keys(), key=self.specificity):
            rows, values = self.rows(pattern), np.ravel(np.asarray(given[pattern], float))
            if len(values) not in (1, len(rows)) or np.isnan(values).any():
                raise ModelError(
                    f"{pattern!r} takes one number or {len(rows)}, not {given[pattern]!r}."
                )
            named |= dict(zip((row.name for row in rows), np.broadcast_to(values, len(rows))))
        return named
