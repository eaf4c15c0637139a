"""Products of observed variables in a linear model, such as a mediator times a moderator.

Let x = mu + B p(x) + u, with u ~ N(0, Sigma) and p the products. If no product affects its own
factors, the map from x to u is unit triangular and its Jacobian is 1. The density of x is then
N(x - mu - B p(x); Sigma), which is the likelihood that is conditional on p as on a covariate.
"""

import copy
from dataclasses import replace

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.data import Measure
from psychobayes.spec import Layout


def convert_products_to_covariates(layout: Layout, data: Array) -> tuple[Layout, Array]:
    """Return a layout with the same parameters and no products, and persons x its measures."""
    description = layout.description
    if not description.products:
        return layout, data
    columns = dict(zip(description.measures, data.T))
    measures = dict(description.measures)
    between = list(description.between)
    for name, factors in description.products.items():
        columns[name] = np.prod([columns[factor] for factor in factors], axis=0)
        observed = columns[name][~np.isnan(columns[name])]
        mean = float(observed.mean()) if len(observed) else 0.0
        sd = float(observed.std()) if len(observed) else 0.0
        measures[name] = Measure((), mean, sd or 1.0, exogenous=True)
        if set(factors) <= set(description.between):
            between.append(name)
    # The covariates' own density cancels, so any positive definite moments serve.
    covariates = [name for name, measure in measures.items() if measure.exogenous]
    for name in covariates:
        measure = measures[name]
        covariances = [measure.sd**2 if other == name else 0.0 for other in covariates]
        moments = tuple((measure.mean, *covariances) for _ in description.groups)
        measures[name] = replace(measure, moments=moments)
    converted = copy.copy(layout)
    converted.description = replace(description, measures=measures, products={}, between=between)
    return converted, np.column_stack(list(columns.values()))
