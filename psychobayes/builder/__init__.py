"""Builds a model specification from the modules that users compose."""

from psychobayes.builder.assembly import assemble
from psychobayes.builder.base import Module
from psychobayes.builder.modules.anchor import Anchor
from psychobayes.builder.modules.conjunctive import Conjunctive
from psychobayes.builder.modules.constraints import Equal, Fix, Free, Order
from psychobayes.builder.modules.define import Define
from psychobayes.builder.modules.diagnostic import Diagnostic
from psychobayes.builder.modules.factor import Covariance, Factor
from psychobayes.builder.modules.groups import Groups
from psychobayes.builder.modules.growth import Growth
from psychobayes.builder.modules.irt import IRT
from psychobayes.builder.modules.latent_class import LatentClass
from psychobayes.builder.modules.missingness import Missingness
from psychobayes.builder.modules.mixture import Mixture
from psychobayes.builder.modules.network import Network
from psychobayes.builder.modules.raters import Raters
from psychobayes.builder.modules.regression import Regression
from psychobayes.builder.modules.syntax import Syntax
from psychobayes.builder.modules.testlets import Testlets
from psychobayes.builder.modules.two_level import TwoLevel

__all__ = [
    "IRT",
    "Anchor",
    "Conjunctive",
    "Covariance",
    "Define",
    "Diagnostic",
    "Equal",
    "Factor",
    "Fix",
    "Free",
    "Groups",
    "Growth",
    "LatentClass",
    "Missingness",
    "Mixture",
    "Module",
    "Network",
    "Order",
    "Raters",
    "Regression",
    "Syntax",
    "Testlets",
    "TwoLevel",
    "assemble",
]
