"""The keys and types of file format 2, each with the attribute that it holds.

To rename a field of a class, change the argument of `map_attribute`; the file stays the same.
To add, remove or retype a key, increase ``FORMAT_VERSION`` and add a migration.
"""

from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Strict

from psychobayes.data import Coding, Grouping, Measure, Reading, Sample
from psychobayes.data.variables import Part
from psychobayes.inference.convergence_report import Run
from psychobayes.results.storage.records import Record, map_attribute
from psychobayes.spec import (
    Classes,
    Closure,
    Description,
    Formula,
    Item,
    Ordering,
    Parameter,
    Prior,
    Table,
    Term,
)
from psychobayes.spec.added_terms import AddedTerms
from psychobayes.spec.scale_reference import ScaleReference


def _validate_expression(expression: list[Any]) -> list[Any]:
    """Iterative, because a long sum from format 1 exceeds pydantic's recursion limit."""
    pending = [expression]
    while pending:
        match node := pending.pop():
            case ["name", str()]:
                pass
            case ["number", int() | float() as value] if not isinstance(value, bool):
                pass
            case ["exp" | "log" | "sqrt" | "abs", operand]:
                pending.append(operand)
            case [str(symbols), first, *rest] if set(symbols) <= set("+-*/^") and len(
                symbols
            ) == len(rest):
                pending += [first, *rest]
            case _:
                raise ValueError(f"{node!r:.80} is not a node of an expression")
    return expression


def _require_array(dtype: type[np.generic], ndim: int) -> AfterValidator:
    def validate_array(array: np.ndarray) -> np.ndarray:
        if array.ndim != ndim or not np.issubdtype(array.dtype, dtype):
            raise ValueError(
                f"expected a {ndim}-D {dtype.__name__} array, not {array.ndim}-D {array.dtype}"
            )
        return array

    return AfterValidator(validate_array)


type Tuple[T] = Annotated[tuple[T, ...], Strict(False)]  # a JSON array; its elements stay strict
type Pair = Annotated[tuple[float, float], Strict(False)]
type Values = Tuple[int | float | str]  # values of a data column
type Expression = Annotated[list[Any], AfterValidator(_validate_expression)]
type IntegerVector = Annotated[np.ndarray, _require_array(np.integer, 1)]
type IntegerMatrix = Annotated[np.ndarray, _require_array(np.integer, 2)]
type FloatVector = Annotated[np.ndarray, _require_array(np.floating, 1)]
type FloatMatrix = Annotated[np.ndarray, _require_array(np.floating, 2)]


class PriorRecord(Record):
    target = Prior
    distribution: str = map_attribute("distribution")
    arguments: dict[str, float | str | PriorRecord] = map_attribute("arguments")

    @classmethod
    def build_target(cls, attributes: dict[str, Any]) -> Prior:
        """Bypass ``Prior.__init__``, which evaluates the density and may import PyMC."""
        prior = object.__new__(Prior)
        vars(prior).update(attributes)
        return prior


class MonomialRecord(Record):
    target = Term
    coefficient: float = map_attribute("coefficient")
    exponents: dict[str, float] = map_attribute("powers")


class PolynomialRecord(Record):
    target = Formula
    monomials: Tuple[MonomialRecord] = map_attribute("terms")


class ParameterRecord(Record):
    target = Parameter
    kind: str = map_attribute("kind")
    labels: Tuple[str] = map_attribute("labels")
    group: str | None = map_attribute("group")
    prior: PriorRecord | None = map_attribute("prior")
    fixed_value: float | None = map_attribute("value")
    equal_to: str | None = map_attribute("equal_to")
    polynomial: PolynomialRecord | None = map_attribute("formula")
    is_derived: bool = map_attribute("derived")
    alternate_parameter: str | None = map_attribute("dual")
    lower_bound: float = map_attribute("lower")
    upper_bound: float = map_attribute("upper")
    scale_exponents: dict[str, float] = map_attribute("units")
    location_coefficients: dict[str, PolynomialRecord] = map_attribute("shifts")
    has_user_constraint: bool = map_attribute("constrained")
    has_user_prior: bool = map_attribute("own_prior")
    reference_scale: float = map_attribute("typical")
    initial_value: float | None = map_attribute("start")
    expression: Expression | None = map_attribute("expression")
    prior_note: str = map_attribute("prior_note")


class CodingRecord(Record):
    target = Coding
    categories: Values = map_attribute("categories")
    missing_codes: Values = map_attribute("missing")
    answer_key: Values = map_attribute("key")
    is_scored: bool = map_attribute("scored")
    incorrect_codes: Values = map_attribute("wrong")


class ProbabilityTableRecord(Record):
    target = Table
    parents: list[str] = map_attribute("parents")
    entries: dict[str, list[str]] = map_attribute("entries")
    has_logits: bool = map_attribute("logits")


class ItemRecord(Record):
    target = Item
    name: str = map_attribute("name")
    latent_variable: str = map_attribute("latent")
    family: str = map_attribute("family")
    link: str = map_attribute("link")
    coding: CodingRecord = map_attribute("coding")
    arguments: dict[str, str | list[str]] = map_attribute("arguments")
    probability_table: ProbabilityTableRecord | None = map_attribute("table")
    predictor_weights: dict[str, str] = map_attribute("weights")
    true_score_item: str | None = map_attribute("source")
    is_latent: bool = map_attribute("unseen")
    missingness_indicator_of: str | None = map_attribute("answered")


class DesignColumnRecord(Record):
    target = Part
    column: str = map_attribute("column")
    missing_codes: Values = map_attribute("missing")
    levels: Values = map_attribute("levels")
    level_index: int = map_attribute("level")
    is_item: bool = map_attribute("item")


class ContinuousVariableRecord(Record):
    target = Measure
    columns: Tuple[DesignColumnRecord] = map_attribute("parts")
    mean: float = map_attribute("mean")
    sd: float = map_attribute("sd")
    is_exogenous: bool = map_attribute("exogenous")
    drops_missing_rows: bool = map_attribute("droppable")
    moments: Tuple[Tuple[float]] = map_attribute("moments")


class ColumnRolesRecord(Record):
    target = Reading
    person: str | None = map_attribute("person")
    counts: str | None = map_attribute("counts")
    weights: str | None = map_attribute("weights")


class GroupingRecord(Record):
    target = Grouping
    column: str = map_attribute("column")
    labels: Values = map_attribute("labels")
    proportions: Tuple[float] = map_attribute("shares")
    missing_codes: Values = map_attribute("missing")


class DiscreteLatentRecord(Record):
    target = Classes
    name: str = map_attribute("name")
    variable_levels: dict[str, list[str]] = map_attribute("variables")
    probability_tables: dict[str, ProbabilityTableRecord] = map_attribute("tables")
    is_mixture: bool = map_attribute("mixture")
    quadrature_points: dict[str, list[float]] = map_attribute("points")
    predictors: list[str] = map_attribute("predictors")
    distal_outcomes: list[str] = map_attribute("later")
    exchangeable_classes: list[list[int]] = map_attribute("exchangeable")
    equivalent_profiles: list[list[str]] = map_attribute("ties")
    notes: list[str] = map_attribute("notes")


class OrderConstraintRecord(Record):
    target = Ordering
    parameters: list[str] = map_attribute("names")
    slope: str | None = map_attribute("slope")
    is_intrinsic: bool = map_attribute("intrinsic")


class SumConstraintRecord(Record):
    target = Closure
    parameters: list[str] = map_attribute("names")
    kind: Literal["simplex", "sum", "product"] = map_attribute("kind")
    has_slack: bool = map_attribute("slack")


class ScaleReferenceRecord(Record):
    target = ScaleReference
    is_anchored: bool = map_attribute("anchored")
    moments: Pair | None = map_attribute("moments")


class ModelSpecRecord(Record):
    target = Description
    latent_variables: list[str] = map_attribute("latents")
    items: dict[str, ItemRecord] = map_attribute("items")
    parameters: dict[str, ParameterRecord] = map_attribute("parameters")
    order_constraints: list[OrderConstraintRecord] = map_attribute("orderings")
    identification_notes: list[str] = map_attribute("scales")
    family_equations: dict[str, str] = map_attribute("equations")
    column_roles: ColumnRolesRecord = map_attribute("reading")
    continuous_variables: dict[str, ContinuousVariableRecord] = map_attribute("measures")
    grouping: GroupingRecord | None = map_attribute("grouping")
    cluster_column: str | None = map_attribute("cluster")
    between_variables: list[str] = map_attribute("between")
    between_components: dict[str, str] = map_attribute("components")
    discrete_latents: DiscreteLatentRecord | None = map_attribute("classes")
    sum_constraints: list[SumConstraintRecord] = map_attribute("closures")
    product_terms: dict[str, list[str]] = map_attribute("products")
    random_effects: list[str] = map_attribute("effects")
    residual_factors: list[str] = map_attribute("noise")
    continuous_scaled_latents: list[str] = map_attribute("linear")
    has_structural_model: bool = map_attribute("structured")
    has_observed_products: bool = map_attribute("products_observed")
    scale_references: dict[str, ScaleReferenceRecord] = map_attribute("references")


class ModeRecord(Record):
    log_density: float = map_attribute("log_density")
    mass: float = map_attribute("mass")
    start_count: int = map_attribute("starts")


class SamplerBlockRecord(Record):
    block: str = map_attribute("block")
    update: str = map_attribute("update")
    reason: str = map_attribute("why")
    acceptance_statistic: str = map_attribute("stat")


class SamplingResultRecord(Record):
    target = Run
    unstored_fields = ("free", "stats", "warmup", "persons")  # these are in the ArviZ groups
    sampler: str = map_attribute("sampler")
    notes: list[str] = map_attribute("notes")
    failure_reasons: list[str] = map_attribute("faults")
    modes: list[ModeRecord] = map_attribute("modes")
    sampler_blocks: list[SamplerBlockRecord] = map_attribute("scheme")

    @classmethod
    def build_target(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return keyword arguments, to which the caller adds the draws."""
        return attributes


class AddedTermsRecord(Record):
    target = AddedTerms
    names: list[str] = map_attribute("names")
    depend_on_latents: bool = map_attribute("depend_on_latents")
    free_variables: list[str] = map_attribute("free_variables")
    unknown: bool = map_attribute("unknown")


class PersonsRecord(Record):
    target = Sample
    ids: pd.Index = map_attribute("index")
    response_codes: IntegerMatrix = map_attribute("codes")
    counts: IntegerVector = map_attribute("counts")
    weights: FloatVector = map_attribute("weights")
    group_index: IntegerVector = map_attribute("groups")
    continuous_values: FloatMatrix = map_attribute("values")
    cluster_index: IntegerVector = map_attribute("clusters")


class FileRecord(Record):
    model_spec: ModelSpecRecord = map_attribute("model_spec")
    sampling_result: SamplingResultRecord = map_attribute("sampling_result")
    added_terms: AddedTermsRecord | None = map_attribute("added_terms")
    persons: PersonsRecord | None = map_attribute("persons")
