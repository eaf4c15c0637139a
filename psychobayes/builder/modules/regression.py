"""`Regression`: linear paths among latent and observed variables."""

import re
from itertools import product

import pandas as pd

from psychobayes.builder.base import Conditioning, Draft, Module
from psychobayes.builder.modules.codings import item_codings
from psychobayes.builder.modules.item_regression import KINDS, explain, pool_deviations
from psychobayes.builder.modules.latent_class import add_class_item, add_class_measure
from psychobayes.builder.modules.ordinal import (
    format_categorical_outcome_error,
    is_declared_ordinal,
)
from psychobayes.builder.modules.slopes import add_slope
from psychobayes.builder.modules.two_level import add_random, set_cluster
from psychobayes.data import Part, Responses
from psychobayes.data.cell_values import Answer, factorize, tidy
from psychobayes.data.variables import levels_of
from psychobayes.errors import DataError, ModelError, listing

MAX_LEVELS = 50
_CATEGORICAL = re.compile(r"C\((.+)\)")
_POWER = re.compile(r"I\((.+?) ?\*\* ?([2-9])\)")

_RANDOM = re.compile(r"\(((?:`[^`]+`|C\([^()]+\)|[^()|`])+)\|\s*(`[^`]+`|[^()|`+:/*]+?)\s*\)")


def check_missing(missing: str) -> str:
    if missing not in ("error", "drop", "model"):
        raise ModelError(f"missing= is 'error', 'drop' or 'model', not {missing!r}.")
    return missing


def add_coefficient(draft: Draft, outcome: str, source: str, missing: str) -> None:
    """A path to a class variable, an item or a continuous variable."""
    structure, classes, items = draft.structure, draft.classes, draft.description.items
    if classes and outcome in classes.skills:
        classes.predictors += [source] * (source not in classes.predictors)
        structure.memberships.append((outcome, source))
    elif outcome in items:
        add_slope(draft.description, items[outcome], source, "coefficient")
    else:
        structure.add_path("coefficient", structure.node(outcome), source)
    if missing != "error":
        (structure.droppable if missing == "drop" else structure.imputed).add(source)


def _check_continuous(draft: Draft, outcome: str) -> None:
    """Reject an ordered Categorical as the outcome, unless another module models it."""
    structure = draft.structure
    modeled = {*draft.description.items, *structure.latents, *structure.profiled}
    modeled.update(*structure.measured.values(), draft.classes.skills if draft.classes else ())
    if outcome not in modeled and is_declared_ordinal(draft, outcome):
        raise ModelError(format_categorical_outcome_error(outcome))


class Regression(Module):
    """outcome = intercept + sum of coefficient * predictor + residual (Wright 1921; Bollen 1989).

    Outcomes and predictors are latent variables or columns, and ``"a + b ~ x"`` has two outcomes.
    Text and Categorical columns, and those in ``C(...)``, get an indicator for each value but the
    first. ``x:z``, ``x*z`` and ``I(x**2)`` are products, also of latent variables (Klein &
    Moosbrugger 2000). ``(1 + x | school)`` lets the intercept and a slope vary over clusters (Fox &
    Glas 2001). Quote odd names in backticks. The formula is parsed, and never run.

    A missing covariate is an error, unless ``missing="drop"`` leaves that person out of the fit,
    or ``missing="model"`` makes the covariate normal given the complete ones.

    For many covariates, ``shrink`` gives their standardized coefficients a normal prior whose SD
    is learnt. ``components`` keeps only their first principal components (Mislevy, Johnson &
    Muraki 1992): a number of them, or a share of their variance such as 0.9.

    A class variable as the outcome has a multinomial logit (Dayton & Macready 1988), and a
    skill the log odds of each next level, given the other skills. As a
    predictor, it gives the outcome a distribution in each class. Then ``distal`` must say whether
    the outcome helps to define the classes (``"joint"``), or is fitted given the draws of a model
    without it (``"two-step"``; Bakk & Kuha 2018).

    The outcome may also be ``difficulty``, ``location`` or ``discrimination``, which gives the
    LLTM (Fischer 1973). Its predictors are columns of ``items``, a frame indexed by item; long data
    bring their own. ``(1 | item)`` adds an error, and ``(1 | family)`` nests the items (Janssen,
    Tuerlinckx, Meulders & De Boeck 2000).

    >>> lltm = Regression("difficulty ~ btype + situ + (1 | item)")
    >>> mimic = Regression("visual + verbal ~ school + ageyr")
    >>> outcome = Regression("income ~ type", distal="two-step")
    """

    def __init__(
        self,
        formula: str,
        missing: str = "error",
        distal: str | None = None,
        items: pd.DataFrame | None = None,
        shrink: bool = False,
        components: int | float | None = None,
    ) -> None:
        share = isinstance(components, float) and 0 < components < 1
        if not (components is None or share or (type(components) is int and components > 0)):
            raise ModelError(f"components= is a count, or a share such as 0.9, not {components!r}.")
        self.shrink, self.components = shrink, components
        self.reads_dtypes = True
        if distal not in (None, "joint", "two-step"):
            raise ModelError(f"distal= is 'joint' or 'two-step', not {distal!r}.")
        self.missing, self.distal = check_missing(missing), distal
        if not isinstance(items, pd.DataFrame | None):
            raise ModelError("items= takes a DataFrame indexed by item, one column a feature.")
        self.items, (self.outcomes, self.terms, self.levels) = items, _parse(formula)

    @classmethod
    def of(cls, outcomes: list[str], predictors: list[str], missing: str = "error") -> Regression:
        regression = cls.__new__(cls)
        regression.outcomes, regression.terms = outcomes, [[name] for name in predictors]
        regression.missing, regression.distal = missing, None
        regression.items, regression.levels = None, {}
        regression.shrink, regression.components = False, None
        regression.reads_dtypes = False
        return regression

    def name(self, draft: Draft) -> None:
        for level in () if set(self.outcomes) <= set(KINDS) else self.levels:
            set_cluster(draft, level)

    def relate(self, draft: Draft) -> None:
        classes = draft.classes
        many = bool(self.shrink or self.components)
        if many and (classes or not self.terms or self._of_items(draft)):
            raise ModelError("shrink= and components= are for covariates, without classes.")
        if self._of_items(draft):
            for kind in self.outcomes:
                explain(draft, kind, self.items, self._features, list(self.levels))
            return
        variable = classes.name if classes and classes.mixture else None
        terms = [term for term in self.terms if term != [variable]]
        skills = bool(classes and not variable and any(set(t) & set(classes.skills) for t in terms))
        if self.distal and terms == self.terms and not skills:
            raise ModelError("distal= applies only where a class variable is among the predictors.")
        for name in self.outcomes:
            if terms != self.terms or skills:
                self._add_outcome(draft, name, bool(terms))
            if self.reads_dtypes:
                _check_continuous(draft, name)
            sources = [source for term in terms for source in self._nodes(draft, term)]
            for source in sources:
                add_coefficient(draft, name, source, self.missing)
            if many:
                outcome = name if name in draft.description.items else draft.structure.node(name)
                draft.conditioning += [Conditioning(outcome, sources, self.shrink, self.components)]
            for slopes in self.levels.values():
                sources = [source for term in slopes for source in self._nodes(draft, term)]
                effects = [add_random(draft, name, source) for source in [None, *sources]]
                draft.structure.correlated += effects

    def order(self, draft: Draft) -> None:
        pool_deviations(draft.description)

    def _of_items(self, draft: Draft) -> bool:
        names = {*draft.structure.latents, *(draft.responses.columns if draft.responses else ())}
        plain = self.terms and self.items is None and not self.levels
        if set(self.outcomes) <= set(KINDS) and any(
            not i.table for i in draft.description.items.values()
        ):
            if any(self.levels.values()):
                raise ModelError("For items, random terms have the form (1 | name).")
            return not (plain and names & set(self.outcomes))
        if (
            self.items is not None
            or not (self.terms or self.levels)
            or set(self.outcomes) <= set(KINDS) - names
        ):
            raise ModelError(
                f"items= and a regression on 1 alone are for {listing(KINDS)} of IRT items."
            )
        return False

    def _features(self, table: Responses) -> list[tuple[str, tuple[Part, ...]]]:
        return [column for term in self.terms for column in self.columns(Draft(table), term)]

    def _add_outcome(self, draft: Draft, name: str, adjusted: bool) -> None:
        """Text, a Categorical, ``C(...)`` and a column of two values are categorical outcomes."""
        assert draft.classes is not None
        if self.distal is None:
            raise ModelError(
                f"As an outcome of {draft.classes.name!r}, {name!r} would help to define the "
                "classes. Choose: distal='joint' lets it; distal='two-step' does not."
            )
        forced = _CATEGORICAL.fullmatch(name)
        column, responses = forced[1].strip("`") if forced else name, draft.responses
        if column in draft.structure.profiled | draft.description.items.keys():
            raise ModelError(f"{column!r} is both an indicator and an outcome. Keep one.")
        categorical = bool(forced) or bool(draft.earlier and column in draft.earlier.items)
        if responses and not draft.earlier and column in responses.frame:
            categorical |= bool(_columns(draft, name)[0][1][0].levels)
            categorical |= len(responses.answers(column)) == 2
        if categorical and adjusted:
            raise ModelError(
                f"The categorical outcome {column!r} takes no predictor but a class. With skills, "
                "make it an item."
            )
        if categorical:
            add_class_item(draft, column, item_codings(draft, [column], None, None)[column])
        elif draft.classes.mixture:
            add_class_measure(draft, column, equal_variances=False)
        elif column in draft.structure.latents and self.distal != "joint":
            raise ModelError(f"The latent outcome {column!r} needs distal='joint'.")
        draft.classes.later += [column] * (self.distal == "two-step")

    def _nodes(self, draft: Draft, term: list[str]) -> list[str]:
        """The predictors that a term stands for."""
        return [draft.structure.node(*column) for column in self.columns(draft, term)]

    def columns(self, draft: Draft, term: list[str]) -> list[tuple[str, tuple[Part, ...]]]:
        """The named products of parts that a term stands for."""
        choices = [_columns(draft, factor) for factor in term]
        for factor, columns in zip(term, choices):
            rest = set(term) - {factor}
            if rest and columns[0][1][0].levels and rest not in map(set, self.terms):
                raise ModelError(
                    f"The term {':'.join(term)} needs its main effects. Write it with *."
                )
        return [
            (":".join(name for name, _ in chosen), sum((parts for _, parts in chosen), ()))
            for chosen in product(*choices)
        ]


def _columns(draft: Draft, factor: str) -> list[tuple[str, tuple[Part, ...]]]:
    """One factor of a term, as named products of parts."""
    if power := _POWER.fullmatch(factor):
        column = power[1].strip("`")
        return [(f"{column}^{power[2]}", (Part(column),) * int(power[2]))]
    forced = _CATEGORICAL.fullmatch(factor)
    column, responses = forced[1].strip("`") if forced else factor, draft.responses
    earlier = draft.earlier.measures.values() if draft.earlier else ()
    known = [part.levels for measure in earlier for part in measure.parts if part.column == column]
    latents = [*draft.structure.latents, *(draft.classes.skills if draft.classes else ())]
    if column in latents or responses is None or column not in responses.frame:
        levels: tuple[Answer, ...] = ()
    elif known and (known[0] or not forced):
        levels = known[0]
    else:
        series = responses.column(column)
        numeric = pd.api.types.is_numeric_dtype(series)
        text = not numeric and all(isinstance(x, str | None) for x in factorize(series)[1])
        declared = isinstance(series.dtype, pd.CategoricalDtype)
        levels = levels_of(responses, column) if forced or text or declared else ()
        if len(levels) == 1 or len(levels) > MAX_LEVELS:
            raise DataError(
                f"Covariate {column!r} has {len(levels)} categories; it needs 2 to {MAX_LEVELS}. "
                "If it holds numbers such as '1,5', read the file with decimal=','."
            )
    return [
        (f"{column}={level}", (Part(column, levels=levels, level=n),))
        for n, level in enumerate(levels)
        if n
    ] or [(column, (Part(column),))]


def _parse(formula: str) -> tuple[list[str], list[list[str]], dict[str, list[list[str]]]]:
    """The outcomes, the terms, and each level's terms with random slopes."""
    import formulaic

    if not isinstance(formula, str) or formula.count("~") != 1:
        raise ModelError(f"A formula has the form 'outcome ~ a + b', unlike {formula!r}.")
    random = _RANDOM.findall(formula)
    levels = {tidy(level.strip("`")): _parse(f"y ~ {own}")[1] for own, level in random}
    formula = _RANDOM.sub("1", formula)
    if "|" in re.sub("`.*?`", "", formula) or len(levels) < len(random):
        raise ModelError(
            f"Random terms have the form (1 | name) or (1 + x | name), each name once, unlike in "
            f"{formula!r}."
        )
    try:
        parsed = formulaic.Formula(formula, _ordering="none")
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ModelError(
            f"Cannot read the formula {formula!r}: {str(error).splitlines()[0]}"
        ) from None
    sides = []
    for side in (getattr(parsed, "lhs", ()), getattr(parsed, "rhs", ())):
        for factor in (factor for term in side for factor in term.factors):
            known = _CATEGORICAL.fullmatch(factor.expr) or _POWER.fullmatch(factor.expr)
            if factor.eval_method.value != "lookup" and factor.expr != "1" and not known:
                raise ModelError(
                    f"{factor.expr} in {formula!r} is not supported: formulas are never run as "
                    "code. Compute that column with pandas, and name it here."
                )
        sides.append([[tidy(factor.expr) for factor in term.factors] for term in side])
    outcomes, terms = sides
    if not outcomes or any(len(term) > 1 for term in outcomes) or ["1"] not in terms:
        raise ModelError(
            f"{formula!r} needs outcomes on its left, and predictors and the intercept on its "
            "right. To remove an intercept, use pb.Fix({'intercept[y]': 0})."
        )
    return [term[0] for term in outcomes], [term for term in terms if term != ["1"]], levels
