"""Normalizes parsed relations, so that a line that restates a default changes nothing."""

from collections import defaultdict
from dataclasses import replace

from psychobayes.builder.modules.syntax_parser import Modifier, Relation

type RelationKey = tuple[str, str, str]


def get_key(relation: Relation) -> RelationKey:
    """Relations of one level with the same key refer to the same parameter."""
    if relation.operator == "~~":
        left, right = sorted((relation.left, relation.right))
        return left, "~~", right
    return relation.left, relation.operator, relation.right


def list_variables(relation: Relation) -> list[str]:
    if relation.right == "1" or relation.operator == "|":
        return [relation.left]
    return [relation.left, *relation.right.split(":")]


def find_fixed_values(relations: list[Relation]) -> dict[RelationKey, float]:
    """The parameters that have one fixed value in all groups, and no label."""
    entries: dict[RelationKey, set[Modifier]] = defaultdict(set)
    for relation in relations:
        for modifier in relation.modifiers:
            entries[get_key(relation)].update(modifier)
    values = {}
    for key, (first, *others) in entries.items():
        if isinstance(first, float) and not others:
            values[key] = first
    return values


def find_redundant_paths(relations: list[Relation]) -> set[RelationKey]:
    """The paths fixed at 0 without which every variable has the same role and defaults."""
    zeros = {key for key, value in find_fixed_values(relations).items() if value == 0}
    indicators: dict[str, list[str]] = defaultdict(list)
    markers: dict[str, str] = {}
    outcomes = set()
    predictors = set()
    for key in dict.fromkeys(map(get_key, relations)):
        left, operator, right = key
        if operator == "=~":
            markers.setdefault(left, right)
        if operator == "=~" and key not in zeros:
            indicators[left].append(right)
        if operator == "~" and right != "1" and key not in zeros:
            outcomes.add(left)
            predictors.add(right)
    # A second loading, even of 0, frees the residual variance of a single indicator.
    factors = {factor for factor, names in indicators.items() if len(names) > 1}
    measured = {name for factor in factors for name in indicators[factor]}
    redundant = set()
    for left, operator, right in zeros:
        if operator == "=~":
            is_redundant = left in factors and right in measured and right != markers[left]
        else:
            is_redundant = operator == "~" and left in outcomes and right in predictors
        if is_redundant and left != right:
            redundant.add((left, operator, right))
    return redundant


def merge_level_intercepts(
    within: list[Relation], between: list[Relation]
) -> tuple[list[Relation], list[Relation]]:
    """Leave one intercept for each variable that is on both levels.

    lavaan gives it two, which add up: a free one on level 2, and on level 1 one that is 0
    unless ``NA*`` or another value says otherwise.
    """
    relations = within + between
    split_names = _collect_variables(within) & _collect_variables(between)
    sources = {r.right for r in relations if r.operator == "~"}
    within_values = find_fixed_values(within)
    between_values = find_fixed_values(between)
    zero_within = set()
    zero_between = set()
    for relation in within:
        name = relation.left
        key = get_key(relation)
        if key[1:] != ("~", "1") or name not in split_names:
            continue
        entries = [x for r in within if get_key(r) == key for m in r.modifiers for x in m]
        is_estimated = None in entries or within_values.get(key, 0) != 0
        if set(entries) <= {0.0, ""}:
            zero_within.add(key)
        elif is_estimated and between_values.get(key) == 0 and name not in sources:
            zero_between.add(key)
        else:
            raise relation.token.error(
                f"{name!r} is on both levels, so it has one intercept, on level 2. Fix the "
                "intercept on level 1 at 0, or leave it out."
            )
    return _drop_intercepts(within, zero_within), _drop_intercepts(between, zero_between)


def _collect_variables(relations: list[Relation]) -> set[str]:
    return {name for relation in relations for name in list_variables(relation)}


def _drop_intercepts(relations: list[Relation], keys: set[RelationKey]) -> list[Relation]:
    """A variable that nothing else names stays on its level, with a free variance."""
    kept = [relation for relation in relations if get_key(relation) not in keys]
    kept_names = _collect_variables(kept)
    for relation in relations:
        if get_key(relation) in keys and relation.left not in kept_names:
            kept.append(replace(relation, operator="~~", right=relation.left, modifiers=[]))
    return kept
