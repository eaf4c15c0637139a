"""Moves the priors onto parameters that do not depend on an arbitrary origin or reference."""

from psychobayes.builder.base import Draft
from psychobayes.builder.passes.interactions import center_coefficients
from psychobayes.builder.passes.intercept_centering import center_locations
from psychobayes.builder.passes.loading_priors import pool_loadings
from psychobayes.builder.passes.node_centers import Centers
from psychobayes.builder.passes.random_coefficients import center_random_coefficients
from psychobayes.builder.passes.reference_group import balance_groups
from psychobayes.builder.passes.reparameterization import Reparameterization


def add_prior_forms(draft: Draft, pool: bool) -> None:
    """The passes compose from the inside out: scales, then linear maps, then offsets.

    Without ``pool``, no prior gets a hyperparameter.
    """
    forms = Reparameterization(draft.description)
    centers = Centers(draft, forms, relative=False)
    if pool:
        pool_loadings(draft.description, forms)
    balance_groups(draft, forms, centers)
    center_coefficients(draft, forms, centers)
    center_random_coefficients(draft, forms, centers)
    center_locations(draft, forms, centers)
    forms.apply()
