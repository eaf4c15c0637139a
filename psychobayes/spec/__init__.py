"""A model as plain data: latent variables, items, and one row a parameter."""

from psychobayes.spec.discrete_latents import Classes, Table
from psychobayes.spec.layout import Layout
from psychobayes.spec.model_spec import ONE, Closure, Description, Item, Ordering
from psychobayes.spec.parameters import Formula, Parameter, Term, name_of
from psychobayes.spec.priors import Prior

__all__ = [
    "ONE",
    "Classes",
    "Closure",
    "Description",
    "Formula",
    "Item",
    "Layout",
    "Ordering",
    "Parameter",
    "Prior",
    "Table",
    "Term",
    "name_of",
]
