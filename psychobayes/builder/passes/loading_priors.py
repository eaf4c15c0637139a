"""Gives the loadings of a factor with many indicators a common scale, which the data determine.

With a marker loading of 1 and wide, independent priors on J others, the prior volume grows with
the Jth power of their size. That favors a weak marker, by more than one posterior SD at J = 20 and
200 persons, so that the order of the indicators matters. A common scale cancels the volume.
"""

import math
from collections import defaultdict

from psychobayes.builder.passes.reparameterization import Reparameterization
from psychobayes.spec import Description, Parameter, Prior

MIN_POOLED_LOADINGS = 4


def pool_loadings(description: Description, forms: Reparameterization) -> None:
    """Ordinal indicators without a marker keep the priors of the equivalent graded model."""
    with_marker = {x.labels[-1] for x in description if x.kind == "loading" and x.value}
    loadings = defaultdict(list)
    for parameter in description:
        is_default = parameter.prior and not parameter.own_prior and not parameter.prior.parents
        if parameter.role == "loading" and parameter.free and is_default:
            is_symmetric = parameter.bounds == (-math.inf, math.inf)
            if is_symmetric and parameter.name not in forms.ordered_names:
                loadings[parameter.labels[-1], parameter.group].append(parameter)
    for (latent, group), parameters in loadings.items():
        if len(parameters) < MIN_POOLED_LOADINGS:
            continue
        if latent not in with_marker and not any(map(description.is_linear, parameters)):
            continue
        scale = Parameter("_loading_scale", (latent,), group, lower=0.0, start=0.8)
        scale.prior = Prior("LogNormal", mu=0, sigma=1)
        scale.own_prior = True
        scale.prior_note = "standardized"
        prior = Prior("StudentT", nu=8, mu=0, sigma=description.add(scale))
        for parameter in parameters:
            forms.standardize(parameter)
            parameter.prior = prior
