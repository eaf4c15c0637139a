"""Bayesian psychometrics on PyMC."""

import importlib
from typing import Any

from psychobayes import datasets
from psychobayes.builder import (
    IRT,
    Anchor,
    Conjunctive,
    Covariance,
    Define,
    Diagnostic,
    Equal,
    Factor,
    Fix,
    Free,
    Groups,
    Growth,
    LatentClass,
    Missingness,
    Mixture,
    Network,
    Order,
    Raters,
    Regression,
    Syntax,
    Testlets,
    TwoLevel,
)
from psychobayes.data import Responses
from psychobayes.errors import ConvergenceWarning, DataError, ModelError
from psychobayes.inference.gibbs import Proposal
from psychobayes.model import Model
from psychobayes.results.estimate import Estimate
from psychobayes.results.fit import Fit, load
from psychobayes.spec import Prior
from psychobayes.spec.families import Family
from psychobayes.workflows import studies
from psychobayes.workflows.comparisons import compare
from psychobayes.workflows.survey import Survey, pool

__version__ = "0.1.0"

__all__ = [
    "IRT",
    "Anchor",
    "Conjunctive",
    "ConvergenceWarning",
    "Covariance",
    "DataError",
    "Define",
    "Diagnostic",
    "Equal",
    "Estimate",
    "Factor",
    "Family",
    "Fit",
    "Fix",
    "Free",
    "Groups",
    "Growth",
    "LatentClass",
    "Missingness",
    "Mixture",
    "Model",
    "ModelError",
    "Network",
    "Order",
    "Prior",
    "Proposal",
    "Raters",
    "Regression",
    "Responses",
    "Survey",
    "Syntax",
    "Testlets",
    "TwoLevel",
    "compare",
    "datasets",
    "load",
    "pool",
    "studies",
]


def __getattr__(name: str) -> Any:
    if name == "steps":  # imports PyMC, which takes a second that most fits do not need
        return importlib.import_module("psychobayes.pymc_backend.steps")
    raise AttributeError(f"module 'psychobayes' has no attribute {name!r}")
