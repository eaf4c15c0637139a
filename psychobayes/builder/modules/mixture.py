"""`Mixture`: unknown groups."""

import copy
import numbers
from collections.abc import Iterable
from itertools import pairwise

from psychobayes.builder.base import Draft, Module, as_name
from psychobayes.builder.modules.parameter_copies import named_rows, split_rows
from psychobayes.builder.modules.probability_tables import add_simplex, set_classes
from psychobayes.errors import ModelError
from psychobayes.spec import Classes, Ordering, Parameter, Prior

MAX_CLASSES = 30
LOG_ODDS_SD = 2.5  # for one SD of a covariate


class Mixture(Module):
    """Fits the model in each of several unknown groups: p(y) = sum of share[k] * p(y | class k).

    This gives mixture IRT (Rost 1990; Mislevy & Verhelst 1990), factor mixtures (Lubke & Muthen
    2005), mixture SEM (Jedidi, Jagpal & DeSarbo 1997) and growth mixtures (Muthen & Shedden 1999).

    Parameters
    ----------
    latent
        The class variable's name. A `LatentClass` of the same name shares its classes.
    classes
        How many there are.
    varying
        What differs between classes: kinds, parameter names and item names, or ``"all"``.

    Examples
    --------
    >>> rasch_mixture = Mixture("strategy", classes=2, varying=["difficulty", "variance"])
    >>> growth_mixture = Mixture("course", classes=3, varying=["mean"])
    """

    def __init__(
        self, latent: str, classes: int | None = None, varying: str | Iterable[str] | None = None
    ) -> None:
        self.latent = as_name(latent, f"The first argument of {type(self).__name__}")
        self.classes = check_classes(classes)
        if varying is None:
            raise ModelError(
                "Mixture needs varying=: 'all', or a list of what differs between classes, such "
                "as ['difficulty', 'variance'] or ['mean']."
            )
        self.varying = [varying] if isinstance(varying, str) else list(varying)

    def with_classes(self, classes: int) -> Mixture:
        other = copy.copy(self)
        other.classes = check_classes(classes)
        return other

    def name(self, draft: Draft) -> None:
        levels = [str(k + 1) for k in range(self.classes)]
        classes, earlier = Classes(self.latent, {self.latent: levels}, mixture=True), draft.classes
        if earlier and earlier.mixture and earlier.name == self.latent:
            if earlier.variables != classes.variables:
                raise ModelError(f"The modules of {self.latent!r} differ in classes=. Choose one.")
        else:
            set_classes(draft, classes)

    def prepare(self, draft: Draft) -> None:
        description = draft.description
        names = named_rows(description, (name for name in self.varying if name != "all"))
        names |= description.parameters.keys() if "all" in self.varying else set()
        draft.by_class |= {name for name in names if description[name].value is None}


def check_classes(classes: object) -> int:
    if not isinstance(classes, numbers.Integral) or isinstance(classes, bool) or int(classes) < 1:
        raise ModelError(
            f"classes= is a whole number such as 3, not {classes!r}. For a range of them, build "
            "one model and call model.compare_classes(range(1, 6))."
        )
    if int(classes) > MAX_CLASSES:
        raise ModelError(
            f"There are {classes} classes, and the limit is {MAX_CLASSES}. To describe many "
            "profiles by a few skills, use pb.Diagnostic or pb.Network."
        )
    return int(classes)


def split_classes(draft: Draft) -> None:
    """Add the classes' shares and coefficients, and give each class its own rows."""
    description, classes = draft.description, draft.classes
    if classes is None:
        return
    coefficients = [
        _add_coefficient(draft, *pair) for pair in dict.fromkeys(draft.structure.memberships)
    ]
    if not classes.mixture:
        return
    levels = classes.variables[classes.name]
    if not draft.by_class:
        raise ModelError(f"Nothing that is free varies by {classes.name!r}. Check varying=.")
    draft.firm -= {name for name in draft.by_class if not name.startswith("loading[")}
    split_rows(draft, draft.by_class | set(coefficients), levels)
    for name in coefficients:
        description[description.in_group(name, levels[0])].value = 0.0
    for name in draft.increasing:
        copies = [description.in_group(name, level) for level in levels]
        description.orderings += [Ordering(list(pair)) for pair in pairwise(copies)]
    kind = "share_at_mean" if classes.predictors else "share"
    classes.tables[classes.name] = add_simplex(description, kind, classes.name, levels)


def _add_coefficient(draft: Draft, outcome: str, name: str) -> str:
    description = draft.description
    measure = description.measures.get(name)
    if measure is None or not measure.exogenous or name in description.predicting:
        raise ModelError(
            f"{name!r} predicts {outcome!r}, so it must be a column that the model does not "
            "explain. To let its distribution differ by class, use varying=."
        )
    scale = draft.person_terms[name].scale
    prior = Prior("Normal", mu=0, sigma=LOG_ODDS_SD / scale)
    row = Parameter("coefficient", (outcome, name), prior=prior, start=0.0, typical=1 / scale)
    return description.add(row)
