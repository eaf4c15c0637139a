"""Converts the contents of a format 1 file to format 2, as plain data.

The tables describe two fixed formats. They do not change when a class or a later format does.
"""

from collections.abc import Sequence
from typing import Any

from psychobayes.errors import DataError

type KeyPath = Sequence[str | int]

# For each kind of object, all its format 1 keys: "key", or "key>new_key" if format 2 renames it.
_KEY_LISTS = {
    "file": "description>model_spec record>sampling_result persons",
    "description": """latents>latent_variables items parameters orderings>order_constraints
        scales>identification_notes equations>family_equations reading>column_roles
        measures>continuous_variables grouping cluster>cluster_column between>between_variables
        components>between_components classes>discrete_latents closures>sum_constraints
        products>product_terms effects>random_effects noise>residual_factors
        linear>continuous_scaled_latents structured>has_structural_model""",
    "item": """name latent>latent_variable family link coding arguments table>probability_table
        weights>predictor_weights source>true_score_item unseen>is_latent
        answered>missingness_indicator_of""",
    "coding": """categories missing>missing_codes key>answer_key scored>is_scored
        wrong>incorrect_codes""",
    "table": "parents entries logits>has_logits",
    "parameter": """kind labels group prior value>fixed_value equal_to formula>polynomial
        derived>is_derived dual>alternate_parameter lower>lower_bound upper>upper_bound
        units>scale_exponents shifts>location_coefficients constrained>has_user_constraint
        own_prior>has_user_prior typical>reference_scale start>initial_value expression""",
    "formula": "terms>monomials",
    "term": "coefficient powers>exponents",
    "ordering": "names>parameters slope intrinsic>is_intrinsic",
    "closure": "names>parameters kind slack>has_slack",
    "measure": "parts>columns mean sd exogenous>is_exogenous droppable>drops_missing_rows moments",
    "part": "column missing>missing_codes levels level>level_index item>is_item",
    "grouping": "column labels shares>proportions missing>missing_codes",
    "classes": """name variables>variable_levels tables>probability_tables mixture>is_mixture
        points>quadrature_points predictors later>distal_outcomes
        exchangeable>exchangeable_classes ties>equivalent_profiles notes""",
    "record": "sampler notes faults>failure_reasons modes scheme>sampler_blocks",
    "mode": "log_density mass starts>start_count",
    "block": "block update why>reason stat>acceptance_statistic",
    "persons": """ids codes>response_codes counts weights groups>group_index
        values>continuous_values clusters>cluster_index""",
}
_NEW_KEYS = {
    kind: {entry.partition(">")[0]: entry.rpartition(">")[2] for entry in text.split()}
    for kind, text in _KEY_LISTS.items()
}

# The keys that hold other objects. "*" marks a list or a mapping of them.
_CHILD_KINDS = {
    "file": {"description": "description", "record": "record", "persons": "persons"},
    "description": {
        "items": "*item",
        "parameters": "*parameter",
        "orderings": "*ordering",
        "measures": "*measure",
        "grouping": "grouping",
        "classes": "classes",
        "closures": "*closure",
    },
    "item": {"coding": "coding", "table": "table"},
    "parameter": {"formula": "formula", "shifts": "*formula"},
    "formula": {"terms": "*term"},
    "measure": {"parts": "*part"},
    "classes": {"tables": "*table"},
    "record": {"modes": "*mode", "scheme": "*block"},
}

# The earliest format 1 files lack all of these keys, and the others have all of them.
_EARLY_DEFAULTS: dict[str, dict[str, Any]] = {
    "description": {"products": {}, "effects": [], "noise": [], "linear": [], "structured": False},
    "item": {"weights": {}, "source": None, "unseen": False, "answered": None},
    "coding": {"wrong": []},
}

# The keys that format 2 adds.
_ADDED_VALUES: dict[str, dict[str, Any]] = {
    "file": {"added_terms": None},
    "description": {"has_observed_products": False, "scale_references": {}},
    "parameter": {"prior_note": ""},
}


def migrate_format_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 form of ``{"description": ..., "record": ..., "persons": ...}``.

    An unknown or missing key raises `DataError`. Values are passed on for the schema to validate.
    """
    spec = contents["description"]
    is_early = isinstance(spec, dict) and spec.keys().isdisjoint(_EARLY_DEFAULTS["description"])
    return _migrate_value(contents, "file", (), _EARLY_DEFAULTS if is_early else {})


def _migrate_value(value: Any, kind: str, path: KeyPath, defaults: dict[str, Any]) -> Any:
    if kind.startswith("*") and isinstance(value, list):
        return [_migrate_value(x, kind[1:], (*path, i), defaults) for i, x in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if kind.startswith("*"):
        return {k: _migrate_value(x, kind[1:], (*path, k), defaults) for k, x in value.items()}

    entries = value | {key: x for key, x in defaults.get(kind, {}).items() if key not in value}
    new_keys = _NEW_KEYS[kind]
    if entries.keys() != new_keys.keys():
        problems = [f"{format_path((*path, k))}: unknown key" for k in entries if k not in new_keys]
        problems += [
            f"{format_path((*path, k))}: missing key" for k in new_keys if k not in entries
        ]
        raise DataError("; ".join(problems))
    for key, child_kind in _CHILD_KINDS.get(kind, {}).items():
        entries[key] = _migrate_value(entries[key], child_kind, (*path, key), defaults)
    return {new_keys[key]: x for key, x in entries.items()} | _ADDED_VALUES.get(kind, {})


def find_original_path(path: KeyPath, migrated: Any, original: Any) -> KeyPath:
    """Translate a path in ``migrated`` to one in ``original``, whose keys are in the same order."""
    if not path:
        return path
    key, *rest = path
    if isinstance(original, list) and isinstance(key, int) and key < len(original):
        return key, *find_original_path(rest, migrated[key], original[key])
    if isinstance(original, dict) and key in migrated:
        original_key = dict(zip(migrated, original))[key]
        return original_key, *find_original_path(rest, migrated[key], original[original_key])
    return path


def format_path(path: KeyPath) -> str:
    return "/".join(map(str, path))
