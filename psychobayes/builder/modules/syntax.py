"""`Syntax`: a model in lavaan's notation."""

import numbers
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from psychobayes.builder.base import Draft, Module, as_names
from psychobayes.builder.modules.constraints import Free, Order, claim, equate, fix
from psychobayes.builder.modules.factor import Covariance, Factor, check_identify
from psychobayes.builder.modules.ordinal import (
    format_categorical_outcome_error,
    format_ordinal_outcome_error,
    has_few_values,
    is_declared_ordinal,
)
from psychobayes.builder.modules.regression import Regression, add_coefficient, check_missing
from psychobayes.builder.modules.residuals import resolve_zero_variances
from psychobayes.builder.modules.syntax_parser import (
    Comparison,
    Modifier,
    Relation,
    check_magnitude,
    parse,
)
from psychobayes.builder.modules.syntax_relations import (
    find_fixed_values,
    find_redundant_paths,
    get_key,
    list_variables,
    merge_level_intercepts,
)
from psychobayes.builder.modules.two_level import TwoLevel
from psychobayes.data import Part
from psychobayes.errors import ModelError, listing, suggestion
from psychobayes.spec import Description, Parameter
from psychobayes.spec.expressions import Expression, substituted
from psychobayes.spec.parameters import COVARIANCES, MEANS, PATHS, VARIANCES


class Syntax(Module):
    """A model in lavaan's syntax, with the defaults of its ``sem()`` (Rosseel 2012).

    It reads ``=~``, ``~``, ``~~``, ``~ 1``, ``|``, ``:=``, ``==``, ``<`` and ``>``; fixed values,
    ``NA*``, labels and ``c(...)`` by group; and ``level:`` blocks, which need ``cluster``.
    ``ordered``, ``identify`` and ``missing`` are as in `Factor` and `Regression`. A categorical
    outcome under ``ordered=True``, or one that is an ordered Categorical, raises `ModelError`.

    >>> model = Syntax('''
    ...     visual =~ x1 + x2 + x3
    ...     verbal =~ x4 + x5 + x6
    ...     verbal ~ b*visual
    ... ''')
    """

    def __init__(
        self,
        text: str,
        ordered: bool | Iterable[Hashable] | None = None,
        identify: str = "marker",
        cluster: Hashable | None = None,
        missing: str = "error",
    ) -> None:
        if not isinstance(text, str):
            raise ModelError(f"Syntax takes the model as text, not a {type(text).__name__}.")
        self.text = text
        if not isinstance(ordered, bool | None):
            ordered = as_names(ordered, "ordered=", True)
        relations, self._comparisons = parse(text)
        for relation in relations:
            if (relation.between is None) != (cluster is None):
                raise relation.token.error(
                    "level: blocks and cluster= go together, for the whole model."
                )
        indicators = {relation.right for relation in relations if relation.operator == "=~"}
        if isinstance(ordered, list) and (others := sorted(set(ordered) - indicators)):
            raise ModelError(
                f"ordered= names {listing(others)}, which load on no factor. Ordinal outcomes are "
                "not supported, and covariates have no distribution. Name only indicators."
            )
        within = [relation for relation in relations if not relation.between]
        between = [relation for relation in relations if relation.between]
        if cluster is not None and not (within and between):
            raise ModelError("A model with cluster= needs both a level: 1 and a level: 2 block.")
        self._blocks = [
            _Block(level, ordered, check_identify(identify), check_missing(missing))
            for level in merge_level_intercepts(within, between)
        ]
        self._defined_names = {
            c.left[1] for c in self._comparisons if c.operator == ":=" and c.left[0] == "name"
        }
        self._body = (
            self._blocks[0]
            if cluster is None
            else TwoLevel(cluster, self._blocks[0], self._blocks[1])
        )

    def __repr__(self) -> str:
        return f"Syntax({self.text!r})"

    def act(self, phase: str, draft: Draft) -> None:
        self._body.act(phase, draft)
        super().act(phase, draft)

    def equate(self, draft: Draft) -> None:
        labels = self._labels(draft)
        tied = [rows for rows in labels.values() if len(rows) > 1]
        for comparison in self._comparisons:
            sides = self._sides(comparison, labels) if comparison.operator == "==" else []
            if sides and all(isinstance(side, Parameter) for side in sides):
                tied.append(sides)
        for rows in _merge_overlapping(draft.description, tied):
            equate(draft.description, [claim(draft.description, row) for row in rows])

    def fix(self, draft: Draft) -> None:
        labels = self._labels(draft)
        for comparison in (c for c in self._comparisons if c.operator == "=="):
            row, value = sorted(self._sides(comparison, labels), key=_is_number)
            if _is_number(value):
                _fix_or_restate(draft, row, value)

    def order(self, draft: Draft) -> None:
        labels = self._labels(draft)
        names = {name: name for name in self._defined_names}
        names |= {label: rows[0].name for label, rows in labels.items()}
        for comparison in self._comparisons:
            if comparison.operator == ":=":
                if comparison.left[0] != "name" or comparison.left[1] in labels:
                    raise comparison.token.error("the left side must be one new name.")
                expression = substituted(comparison.right, partial(_resolve, comparison, names))
                draft.structure.definitions.append((comparison.left[1], expression))
            elif comparison.operator != "==":
                sides = [s if _is_number(s) else s.name for s in self._sides(comparison, labels)]
                Order(*sides[:: 1 if "<" in comparison.operator else -1]).order(draft)

    def _labels(self, draft: Draft) -> dict[str, list[Parameter]]:
        labels: dict[str, dict[str, Parameter]] = defaultdict(dict)
        for block in self._blocks:
            for row, modifier in block.modified(draft):
                if isinstance(modifier, str):
                    labels[modifier][row.name] = row
        return {label: list(rows.values()) for label, rows in labels.items()}

    def _sides(self, comparison: Comparison, labels: dict[str, list[Parameter]]) -> list[Any]:
        sides: list[Expression] = [comparison.left, comparison.right]
        defined = self._defined_names
        kinds = ["sum" if side[0] == "name" and side[1] in defined else side[0] for side in sides]
        if "name" not in kinds or not set(kinds) <= {"name", "number"}:
            raise comparison.token.error(
                "a constraint compares a label with a label or a number. Constraints on "
                "expressions and on defined quantities are not supported."
            )
        return [
            check_magnitude(comparison.token, x)
            if kind == "number"
            else _known(comparison, labels, x)[0]
            for kind, x in sides
        ]


def _is_number(side: object) -> bool:
    return isinstance(side, numbers.Real)


def _known[T](comparison: Comparison, labels: dict[str, T], name: str) -> T:
    if name not in labels:
        raise comparison.token.error(
            f"no parameter has the label {name!r}. {suggestion(name, labels)}"
        )
    return labels[name]


def _resolve(comparison: Comparison, names: dict[str, str], label: str) -> Expression:
    return ["name", _known(comparison, names, label)]


def _merge_overlapping(
    description: Description, tied: list[list[Parameter]]
) -> list[list[Parameter]]:
    """The sets of equal parameters, each sorted: the first gives the set its default prior."""
    parameters = {parameter.name: parameter for members in tied for parameter in members}
    components = DisjointSet(parameters)
    for first, *others in tied:
        for other in others:
            components.merge(first.name, other.name)
    groups = [None, *description.groups]

    def get_sort_key(name: str) -> tuple[str, list[str], int]:
        parameter = parameters[name]
        labels = sorted(parameter.labels) if parameter.kind in COVARIANCES else parameter.labels
        return (
            parameter.kind,
            list(labels),
            groups.index(parameter.group) if parameter.group in groups else 0,
        )

    return [
        [parameters[name] for name in sorted(names, key=get_sort_key)]
        for names in components.subsets()
    ]


def _fix_or_restate(draft: Draft, row: Parameter, value: float) -> None:
    """Fix a parameter. If an identification constraint has that value, it stays one."""
    draft.freed.discard(row.name)
    is_convention = row.name in draft.firm and draft.conventions[row.name] == value
    if is_convention and row.name in draft.applied:
        return
    if is_convention and row.free and not row.constrained:
        row.value = value
        draft.applied.append(row.name)
    else:
        fix(draft, row, value)


class _Block(Module):
    """The relations of one level."""

    def __init__(
        self,
        relations: list[Relation],
        ordered: bool | list[str] | None,
        identify: str,
        missing: str,
    ) -> None:
        self.relations = relations
        self.ordered = ordered
        self.missing = missing
        self.fixed_values = find_fixed_values(relations)
        self.redundant_paths = find_redundant_paths(relations)
        indicators: dict[str, dict[str, None]] = defaultdict(dict)
        for relation in relations:
            if relation.right == "1" and relation.operator != "~":
                raise relation.token.error("expected the name of a variable.")
            if ":" in relation.right and relation.operator != "~":
                raise relation.token.error("a product can only be a predictor, after ~.")
            if relation.operator == "=~" and get_key(relation) not in self.redundant_paths:
                indicators[relation.left][relation.right] = None
        self.factors = [
            Factor(
                name,
                items,
                [n for n in items if n in ordered] if isinstance(ordered, list) else ordered,
                identify,
            )
            for name, items in indicators.items()
        ]

    def name(self, draft: Draft) -> None:
        for factor in self.factors:
            factor.name(draft)
            draft.structure.lavaan.add(factor.latent)

    def declare(self, draft: Draft) -> None:
        if draft.responses is not None:
            known = [*draft.structure.latents, *draft.responses.columns]
            for relation in self.relations:
                for name in list_variables(relation):
                    if name not in known:
                        hint = suggestion(name, known)
                        problem = f"{name!r} is neither a column nor a factor. {hint}"
                        raise relation.token.error(problem)
        for factor in self.factors:
            factor.declare(draft)

    def relate(self, draft: Draft) -> None:
        structure = draft.structure
        items = draft.description.items
        for key, relation in {get_key(r): r for r in self.relations}.items():
            left = relation.left
            right = relation.right
            self._check_types(draft, relation)
            if relation.operator in ("=~", "|") or key in self.redundant_paths:
                continue
            is_default = self._has_default_value(draft, relation)
            if relation.operator == "~~" and left != right and not is_default:
                Covariance(left, right).relate(draft)
            elif left in items and right in (left, "1"):
                if not is_default:
                    structure.unfolded.add(left)
            elif relation.operator == "~~":
                structure.modelled |= {structure.node(n) for n in (left, right) if n not in items}
            elif right == "1":
                structure.node(left)
                if not (left in structure.lavaan and self.fixed_values.get(key) == 0):
                    structure.means[left] = None
            elif ":" in right:
                parts = tuple(Part(column) for column in right.split(":"))
                add_coefficient(draft, left, structure.node(right, parts), self.missing)
            else:
                Regression.of([left], [right], self.missing).relate(draft)

    def prepare(self, draft: Draft) -> None:
        for relation in self.relations:
            if any(len(set(modifier)) > 1 for modifier in relation.modifiers):
                row = self._row(draft, relation, None)
                draft.varying |= {row.name, row.dual or row.name}

    def free(self, draft: Draft) -> None:
        freed_names = [row.name for row, modifier in self.modified(draft) if modifier is None]
        if freed_names:
            Free(freed_names).free(draft)
        for relation in self.relations:  # to mention a variance is to free it, unless it scales
            intercept = relation.right == "1" and relation.left in draft.description.items
            if intercept or (relation.operator == "~~" and relation.left == relation.right):
                for row in self._list_rows(draft, relation):
                    row.value = None

    def fix(self, draft: Draft) -> None:
        freed_names = {row.name for row, modifier in self.modified(draft) if modifier is None}
        for row, modifier in self.modified(draft):
            if isinstance(modifier, float):
                if row.name in freed_names:
                    raise ModelError(
                        f"{row.name} is both freed by NA* and fixed at {modifier:g}. Remove one."
                    )
                _fix_or_restate(draft, row, modifier)

    def order(self, draft: Draft) -> None:
        for relation in self.relations:
            if relation.operator == "~~" and relation.left != relation.right:
                for group, row in zip(draft.description.groups, self._list_rows(draft, relation)):
                    resolve_zero_variances(draft, row, group)

    def modified(self, draft: Draft) -> Iterator[tuple[Parameter, Modifier]]:
        groups = draft.description.groups
        for relation in self.relations:
            for modifier in relation.modifiers:
                if len(modifier) not in (1, len(groups)):
                    raise relation.token.error(
                        f"c(...) has {len(modifier)} entries, but the model has {len(groups)} "
                        "group(s). Give one entry for each group of pb.Groups."
                    )
                for row, entry in zip(self._list_rows(draft, relation), cycle(modifier)):
                    if entry != "":
                        yield row, entry

    def _check_types(self, draft: Draft, relation: Relation) -> None:
        """Reject thresholds of a continuous variable, and an ordinal one that is no indicator."""
        structure = draft.structure
        items = draft.description.items
        if relation.operator == "|" and relation.left not in items:
            raise relation.token.error(
                "thresholds (|) need an ordinal indicator: pass ordered=True."
            )
        if relation.operator not in ("~", "~~") or self.ordered is False:
            return
        names = [relation.left, relation.right] if relation.operator == "~~" else [relation.left]
        for name in names:
            is_indicator = any(name in indicators for indicators in structure.measured.values())
            if is_indicator or name in items or name in structure.latents:
                continue
            if is_declared_ordinal(draft, name):
                raise relation.token.error(format_categorical_outcome_error(name))
            if self.ordered is True and has_few_values(draft, name):
                raise relation.token.error(
                    format_ordinal_outcome_error(
                        name, "ordered=True", "give ordered= a list of the ordinal indicators"
                    )
                )

    def _has_default_value(self, draft: Draft, relation: Relation) -> bool:
        """Whether the relation fixes a value that holds even if the model has no such parameter."""
        key = get_key(relation)
        value = self.fixed_values.get(key)
        if relation.operator == "~~" and relation.left != relation.right:
            return value == 0
        if relation.left in draft.description.items and relation.operator == "~~":
            return value == 1
        if relation.left in draft.description.items and relation.right == "1":
            return value == 0
        return key in self.redundant_paths

    def _list_rows(self, draft: Draft, relation: Relation) -> list[Parameter]:
        """The relation's parameter in each group; none, if it only restates that there is none."""
        groups = draft.description.groups
        is_absent = self._find_row(draft, relation, groups[0]) is None
        if is_absent and self._has_default_value(draft, relation):
            return []
        return [self._row(draft, relation, group) for group in groups]

    def _row(self, draft: Draft, relation: Relation, group: str | None) -> Parameter:
        row = self._find_row(draft, relation, group)
        if row is None:
            raise relation.token.error(
                "this is not one parameter. A threshold must exist, and a covariate with a "
                "modifier must be numeric."
            )
        return row

    def _find_row(self, draft: Draft, relation: Relation, group: str | None) -> Parameter | None:
        description, components = draft.description, draft.structure.components
        left, right = (
            components.get(n, n) if relation.between else n for n in (relation.left, relation.right)
        )
        kinds: tuple[str, ...]
        if relation.operator == "|":
            boundaries = description.items[left].boundaries if left in description.items else []
            names = {f"t{n}": boundary for n, boundary in enumerate(boundaries, start=1)}
            kinds, labels = ("threshold",), [left, names.get(right, right)]
        elif relation.operator == "=~":
            kinds, labels = PATHS, [right, left]
        elif relation.operator == "~":
            kinds, labels = (MEANS, [relation.left]) if right == "1" else (PATHS, [left, right])
        else:
            kinds, labels = VARIANCES, [left]
        rows = [description.find(kind, *labels, group=group) for kind in kinds]
        if relation.operator == "~~" and left != right:
            rows = [description.covariance(left, right, group)]
        return next((row for row in rows if row is not None), None)
