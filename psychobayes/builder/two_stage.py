"""The modules and priors of the two stages in which large assessments are usually estimated."""

from collections.abc import Mapping, Sequence

from psychobayes.builder.base import Module
from psychobayes.builder.modules.constraints import Equal, Fix, Order
from psychobayes.builder.modules.regression import Regression
from psychobayes.errors import ModelError
from psychobayes.spec import Description, Prior

_OF_THE_POPULATION = ("mean", "variance", "covariance", "correlation")


def calibration_stage(
    description: Description, modules: Sequence[Module], priors: Mapping[str, Prior]
) -> tuple[list[Module], dict[str, Prior]]:
    """Without the regressions of the traits."""
    traits = set(description.traits)
    kept = [m for m in modules if not (isinstance(m, Regression) and traits & set(m.outcomes))]
    if len(kept) == len(modules) or description.classes:
        raise ModelError(
            "staged=True needs traits of discrete items with a pb.Regression module, and no "
            "classes. Leave it out."
        )
    if any(row.group and row.free and row.labels[0] in description.items for row in description):
        raise ModelError(
            "staged=True needs items that are equal across groups. Use equal='scalar'."
        )
    kept = [Fix(_of_no_path(m.values)) if isinstance(m, Fix) else m for m in kept]
    kept = [m for m in kept if not (isinstance(m, Equal | Order) and "coefficient" in str(m.names))]
    return kept, _of_no_path(priors)


def _of_no_path[T](named: Mapping[str, T]) -> dict[str, T]:
    return {name: x for name, x in named.items() if not name.startswith("coefficient")}


def regression_priors(priors: Mapping[str, Prior]) -> dict[str, Prior]:
    """Those that still apply once the items are fixed."""
    kinds = ("coefficient", *_OF_THE_POPULATION)
    return {name: prior for name, prior in priors.items() if name.startswith(kinds)}
