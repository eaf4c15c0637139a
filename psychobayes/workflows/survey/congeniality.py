"""Checks that an analysis is no richer than the conditioning model of its plausible values.

An effect that the conditioning model omits is attenuated in the values (Mislevy 1991). So each
term of the analysis, within each domain, must be a linear combination of the model's terms.
"""

from collections.abc import Iterable
from typing import Never

import numpy as np
from scipy import linalg

from psychobayes._util.arrays import Array
from psychobayes.data import Part
from psychobayes.data.cell_values import fold
from psychobayes.data.variables import levels_of
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.prediction.scoring.conditioning import ModelTerm, TermFactor
from psychobayes.workflows.survey.design import Survey
from psychobayes.workflows.survey.statistics import Formula, Values

_TOLERANCE = 1e-6  # of a residual, relative to its term's SD


class ConditioningModel:
    """The recorded terms of each latent variable, evaluated on the persons of a survey."""

    def __init__(self, terms: dict[str, list[ModelTerm]], survey: Survey, values: Values) -> None:
        self._terms = terms
        self._survey = survey
        self._values = values
        self._cache: dict[TermFactor, Array | None] = {}

    def find_columns(self, latent: str) -> set[str]:
        """The columns that occur in any term of ``latent``."""
        terms = self._terms.get(latent, ())
        return {factor.name for term in terms for factor in term if factor.kind != "latent"}

    def check_columns(self, latent: str, columns: Iterable[str]) -> None:
        """Raise unless each of ``columns`` occurs in a term of ``latent``."""
        known_columns = self.find_columns(latent)
        absent = [column for column in columns if column not in known_columns]
        if absent:
            self._raise_unconditioned(latent, listing(absent), "that predictor")

    def check_analysis(self, formula: Formula | None, keys: list[str], rows: Array) -> None:
        """Raise unless the model spans ``formula`` in each domain of the columns ``keys``."""
        latents = formula.variables if formula else list(self._values)
        for latent in latents:
            for term in self._list_required_terms(latent, formula):
                is_latent_relation = [factor.kind for factor in term] == ["latent"]
                if keys or (term and not is_latent_relation):
                    self._check_term(latent, term, keys, rows)

    def _list_required_terms(self, latent: str, formula: Formula | None) -> list[ModelTerm]:
        """The intercept; the formula's observed terms; and whatever it relates to ``latent``."""
        required: list[ModelTerm] = [()]
        if formula is None:
            return required
        itself = TermFactor("latent", latent)
        for outcome in formula.outcomes:
            for parts in formula.terms.values():
                predictors = [self._convert_part(part) for part in parts]
                factors = [self._convert_part(Part(outcome)), *predictors]
                if itself in factors:
                    factors.remove(itself)
                    required.append(tuple(factors))
                elif all(factor.kind != "latent" for factor in predictors):
                    required.append(tuple(predictors))
        return list(dict.fromkeys(required))

    def _convert_part(self, part: Part) -> TermFactor:
        if part.column in self._values:
            return TermFactor("latent", part.column)
        return TermFactor.from_part(part)

    def _check_term(self, latent: str, term: ModelTerm, keys: list[str], rows: Array) -> None:
        terms = self._terms.get(latent, [])
        # A cluster's random effects span its indicators, times the terms with a random slope.
        cluster = {x.name for candidate in terms for x in candidate if x.kind == "cluster"}
        names = [*keys, *(factor.name for factor in term)]
        if cluster & set(names):
            terms = [x for x in terms if any(factor.kind == "cluster" for factor in x)]
            terms = [tuple(factor for factor in x if factor.kind != "cluster") for x in terms]
        reduced_term = tuple(x for x in term if x.name not in cluster or x.kind != "indicator")
        reduced_keys = [key for key in keys if key not in cluster]
        # Terms of the same variables nearly always suffice, and there are few of them.
        related = [x for x in terms if all(factor.name in names for factor in x)]
        for candidates in (related, terms):
            if self._is_spanned(reduced_term, reduced_keys, candidates, rows):
                return
        self.check_columns(latent, [*keys, *(x.name for x in term if x.kind != "latent")])
        labels = [f"C({key})" for key in keys]
        labels += [f"C({x.name})" if x.kind == "indicator" else x.name for x in term]
        self._raise_unconditioned(
            latent,
            f"the term {':'.join(labels)}",
            "that term (C() marks categories, as by= uses them)",
        )

    def _is_spanned(
        self, term: ModelTerm, keys: list[str], candidates: list[ModelTerm], rows: Array
    ) -> bool:
        """Whether ``term`` in each domain is a linear combination of ``candidates`` and 1.

        One random combination of the domains' columns is spanned only if all of them are.
        """
        target = self._evaluate_term(term, rows)
        if keys:
            codes = np.array([self._read_codes(key)[rows] for key in keys])
            domains = np.ravel_multi_index(tuple(codes), tuple(codes.max(axis=1) + 1))
            domains = np.unique(domains, return_inverse=True)[1]
            target = target * np.random.default_rng(0).normal(size=domains.max() + 1)[domains]
        if np.ptp(target) == 0:
            return True
        columns = [self._evaluate_term(candidate, rows) for candidate in candidates]
        columns = [x for x in columns if np.isfinite(x).all() and np.ptp(x) > 0]
        if not columns:
            return False
        design = np.column_stack([(x - x.mean()) / x.std() for x in columns])
        target = (target - target.mean()) / target.std()
        residuals = target - design @ linalg.lstsq(design, target, cond=1e-11)[0]
        return bool(np.abs(residuals).max() < _TOLERANCE)

    def _evaluate_term(self, term: ModelTerm, rows: Array) -> Array:
        """The product of the factors; NaN if the survey lacks one of them."""
        product = np.ones(len(rows))
        for factor in term:
            if factor not in self._cache:
                self._cache[factor] = self._evaluate_factor(factor)
            column = self._cache[factor]
            product = product * (np.nan if column is None else column[rows])
        return product

    def _evaluate_factor(self, factor: TermFactor) -> Array | None:
        data = self._survey.data
        if factor.kind == "latent":
            return self._values[factor.name][0] if factor.name in self._values else None
        if factor.kind == "cluster" or factor.name not in data.frame:
            return None
        try:
            if factor.kind == "indicator":
                return self._evaluate_indicator(factor)
            return self._evaluate_column(factor.name)
        except DataError:
            return None

    def _evaluate_column(self, name: str) -> Array:
        """As numbers. A binary column spans the same space under any two labels."""
        data = self._survey.data
        try:
            return data.numbers(name, data.missing.get(name, ()))
        except DataError:
            if len(levels_of(data, name)) != 2:
                raise
        codes = self._read_codes(name)
        return np.where(codes < 0, np.nan, codes)

    def _evaluate_indicator(self, factor: TermFactor) -> Array:
        """By label; or by position, if the survey has as many levels under other labels."""
        levels = [fold(level) for level in levels_of(self._survey.data, factor.name)]
        recorded = [fold(level) for level in factor.levels]
        selected = list(factor.selected)
        if len(levels) != len(recorded) or set(levels) == set(recorded):
            labels = {recorded[index] for index in factor.selected}
            selected = [index for index, level in enumerate(levels) if level in labels]
        codes = self._read_codes(factor.name)
        return np.where(codes < 0, np.nan, np.isin(codes, selected))

    def _read_codes(self, name: str) -> Array:
        data = self._survey.data
        return Part(name, levels=levels_of(data, name)).codes(data)

    def _raise_unconditioned(self, latent: str, what: str, remedy: str) -> Never:
        problem = "was not conditioned"
        if latent not in self._terms:
            problem = "has lost the record of whether it was conditioned"
        raise ModelError(
            f"{latent!r} {problem} on {what}, so that relation may be biased toward 0. Pool the "
            f"frame that plausible_values() returns, from a model with {remedy}; or pass "
            "unconditioned=True."
        )
