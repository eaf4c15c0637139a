"""Replaces free parameters by functions of auxiliary parameters, which inherit their priors."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from psychobayes.spec import Description, Formula, Parameter
from psychobayes.spec.parameters import CORRELATIONS, MEANS, PRIOR_FORM_PREFIX, VARIANCES

ZERO = Formula(())
ONE = Formula.product(1, {})


def add_formulas(formulas: Iterable[Formula]) -> Formula:
    return Formula.from_terms(term for formula in formulas for term in formula.terms)


def average_distinct(formulas: Iterable[Formula]) -> Formula:
    """The mean of the distinct formulas, which does not depend on their order."""
    distinct = {repr(formula): formula for formula in formulas}
    return add_formulas(distinct.values()) * (1 / len(distinct))


class Reparameterization:
    """Collects the formulas that several passes compose, and then writes them to the description.

    Each free parameter starts as its own prior form. A pass reads the formulas so far with
    `get_formula`, and stores a function of them with `set_formula`. Every map is one-to-one, so the
    likelihood is unchanged. Parameters are those of the working scale, where there is one.
    """

    def __init__(self, description: Description) -> None:
        self.description = description
        self._formulas: dict[str, Formula] = {}
        self._notes: dict[str, list[str]] = defaultdict(list)
        self._standardized_names: set[str] = set()
        self._intermediates: dict[str, Parameter] = {}
        self._intermediate_names: dict[str, str] = {}
        self._hyperparameters = {
            name for parameter in description if parameter.prior for name in parameter.prior.parents
        }
        self.ordered_names = {
            self.resolve(name).name for order in description.orderings for name in order.names
        }
        # Contrasts between groups do not move with the scale and origin that all groups share.
        self.contrast_names: set[str] = set()

    def resolve(self, name: str) -> Parameter:
        """The parameter that holds this one's value on the working scale."""
        if f"_{name}" in self.description.parameters:
            name = f"_{name}"
        return self.description.source(name)

    def find(self, kind: str, *labels: str, group: str | None) -> Parameter | None:
        parameter = self.description.find(kind, *labels, group=group)
        return parameter and self.resolve(parameter.name)

    def get_value(self, parameter: Parameter) -> Formula:
        """The final value of a parameter, after all passes."""
        if parameter.value is None:
            return Formula.from_name(parameter.name)
        return ONE * parameter.value

    def get_formula(self, parameter: Parameter) -> Formula:
        """The value of a parameter after the passes so far."""
        if parameter.name in self._formulas:
            return self._formulas[parameter.name]
        if parameter.free:
            return Formula.from_name(_get_prior_form_name(parameter))
        if is_conditioned(parameter) and parameter.formula:
            return parameter.formula
        return self.get_value(parameter)

    def set_formula(self, parameter: Parameter, formula: Formula, note: str) -> bool:
        """Store a formula, unless the parameter is a hyperparameter or would depend on itself."""
        if formula == self.get_formula(parameter):
            return True
        if parameter.name in self._hyperparameters or self.depends_on(formula, {parameter.name}):
            return False
        self._formulas[parameter.name] = formula
        if note not in self._notes[parameter.name]:
            self._notes[parameter.name].append(note)
        return True

    def standardize(self, parameter: Parameter) -> None:
        """Express a parameter's prior form in units of its reference scale."""
        self._standardized_names.add(parameter.name)
        self.set_formula(parameter, self.get_formula(parameter) * parameter.typical, "standardized")

    def depends_on(self, formula: Formula, names: set[str]) -> bool:
        pending = formula.inputs
        visited = set(pending)
        while pending:
            name = pending.pop()
            parameter = self._intermediates.get(name)
            if name in self.description.parameters:
                parameter = self.description.source(name)
            if parameter is None:  # a prior form, which is free
                continue
            if parameter.name in names:
                return True
            inner = self._formulas.get(parameter.name)
            if inner is None and parameter.derived:
                inner = parameter.formula
            if inner is not None:
                pending += set(inner.inputs) - visited
                visited.update(inner.inputs)
        return False

    def abbreviate(self, formula: Formula) -> Formula:
        """An equal formula with one factor, so that a sum that many others use is computed once."""
        if len(formula.terms) <= 1 and len(formula.inputs) <= 1:
            return formula
        key = repr(formula)
        if key not in self._intermediate_names:
            label = str(len(self._intermediates) + 1)
            parameter = Parameter("_intermediate", (f"#{label}",), formula=formula, derived=True)
            self._intermediates[parameter.name] = parameter
            self._intermediate_names[key] = parameter.name
        return Formula.from_name(self._intermediate_names[key])

    def apply(self) -> None:
        """Add the prior forms, and derive the replaced parameters from them."""
        description = self.description
        replaced = {name for name in self._formulas if description[name].free}
        unchanged = {
            _get_prior_form_name(parameter): parameter.name
            for parameter in description
            if parameter.free and parameter.name not in replaced
        }

        def get_sampled_name(name: str) -> str:
            source = description.source(name)
            return _get_prior_form_name(source) if source.name in replaced else name

        for ordering in description.orderings:
            ordering.names = [get_sampled_name(name) for name in ordering.names]
        for closure in description.closures:
            closure.names = [get_sampled_name(name) for name in closure.names]
        for name, formula in self._formulas.items():
            parameter = description[name]
            if name in replaced:
                description.add(self._build_prior_form(parameter))
            if parameter.dual is not None:
                description[parameter.dual].dual = None
            parameter.derived = True
            parameter.dual = None
            parameter.formula = formula
        pending = [description[name] for name in self._formulas]
        while pending:
            parameter = pending.pop()
            assert parameter.formula is not None
            parameter.formula = parameter.formula.renamed(lambda name: unchanged.get(name, name))
            for name in parameter.formula.inputs:
                if name in self._intermediates and name not in description.parameters:
                    description.add(self._intermediates[name])
                    pending.append(description[name])

    def _build_prior_form(self, parameter: Parameter) -> Parameter:
        form = copy.deepcopy(parameter)
        form.kind = PRIOR_FORM_PREFIX + parameter.role
        del form.name  # a cached property
        form.dual = None
        notes = self._notes[parameter.name]
        if parameter.hidden:
            notes = ["working scale", *notes]
        form.prior_note = ", ".join(notes)
        if parameter.name in self._standardized_names:
            form.typical = 1.0
            form.start = parameter.start and parameter.start / parameter.typical
        if parameter.name in self.contrast_names:
            form.shifts = {}
            if parameter.role in VARIANCES:
                form.units = {}
        is_latent = parameter.labels[0] in self.description.latents
        if form.start is None and is_latent and parameter.role in MEANS + CORRELATIONS + VARIANCES:
            form.start = 1.0 if parameter.role in VARIANCES else 0.0
        return form


def _get_prior_form_name(parameter: Parameter) -> str:
    return PRIOR_FORM_PREFIX + parameter.name.lstrip("_")


def is_conditioned(parameter: Parameter) -> bool:
    """Whether a coefficient is derived from the effects of ``shrink=`` or ``components=``."""
    if not parameter.derived or parameter.formula is None:
        return False
    return any(name.startswith("_effect[") for name in parameter.formula.inputs)


def is_unbounded(parameter: Parameter) -> bool:
    return parameter.lower == -math.inf and parameter.upper == math.inf


def has_default_prior(parameters: Sequence[Parameter]) -> bool:
    """Whether the parameters are distinct and free, with no prior or constraint of the user's."""
    if len({parameter.name for parameter in parameters}) < len(parameters):
        return False
    return all(x.free and not x.own_prior and not x.constrained for x in parameters)
