"""Every method of a fit, on every kind of model, has the outcome that `RESTRICTED` states."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import psychobayes as pb
from tests.support.fit_methods import find_methods
from tests.support.module_combinations import MEASUREMENTS, crossed
from tests.support.oracles import QUIET

CROSSED = dict(zip(MEASUREMENTS, ["Groups", "Growth", "Outcome"] * 3))
ALL = {*CROSSED, "Clusters", "Nested items"}
CLASSES = {"LatentClass", "Diagnostic", "Network"}
LINEAR = {"Factor", "Clusters"}
TRAITS = ALL - CLASSES - LINEAR
CONTINUOUS_LATENTS = ALL - {"LatentClass", "Network"}  # "Diagnostic" has growth factors

# The models on which a method returns a result, and a pattern of its error on the others.
# A method that is not listed returns a result on every model.
RESTRICTED = {
    "classification": (CLASSES, "no classes"),
    "classify": (CLASSES, "no classes"),
    "converted": (TRAITS - {"Raters"}, "discrete items of traits|no latent response"),
    "fit_indices": ({"Factor"}, "RMSEA"),
    "implied_moments": (LINEAR | {"Ordinal Factor", "Raters"}, "implied moments"),
    "intraclass": ({"Clusters"}, "no clusters"),
    "item_table": (ALL - LINEAR, "no discrete items"),
    "mastery": ({"Nested items"}, "items nested"),
    "modifications": (ALL - CLASSES - {"Clusters"}, "without classes, clusters"),
    "plausible_values_needed": (CONTINUOUS_LATENTS, "are discrete"),
    "r_squared": (ALL - CLASSES, "R-squared"),
    "reliability": (CONTINUOUS_LATENTS, "no traits or factors"),
    "score_table": (TRAITS - {"Testlets", "Conjunctive"}, "needs a trait"),
    "scores": (CONTINUOUS_LATENTS, "are discrete"),
    "shares": (CLASSES, "no classes"),
    "plot.curves": (TRAITS, "needs (discrete )?items"),
    "plot.information": (TRAITS, "needs (discrete )?items"),
    "plot.item_fit": (ALL - LINEAR, "needs discrete items"),
    "plot.loadings": (ALL - CLASSES - {"Raters"}, "standardized solution|no free loadings"),
    "plot.mastery": ({"Diagnostic", "Network"}, "no classes|Diagnostic and Network"),
    "plot.paths": (ALL - CLASSES, "standardized solution|needs factors or traits"),
    "plot.profiles": (CLASSES, "no classes"),
    "plot.wright": (TRAITS - {"Conjunctive"}, "needs (discrete )?items|Name one latent"),
}


def build_model(kind):
    if kind == "Clusters":
        return crossed("Factor", "Clusters").simulate(200)[0]
    if kind == "Nested items":
        features = pd.DataFrame({"standard": np.repeat(list("xyz"), 4)}, list("abcdefghijkl"))
        nesting = pb.Regression("difficulty ~ (1 | standard) + (1 | item)", items=features)
        design = pb.Model(None, pb.IRT("t", features.index, "rasch"), nesting)
        truth = {"variance": 1, "coefficient": 0, "sd": [1, 0.4]}
        return design.with_data(design.simulate(200, truth, seed=1).data)
    return crossed(kind, CROSSED[kind]).simulate(200)[0]


def test_every_method_is_expected_to_work_on_some_model(lsat7_fit):
    assert RESTRICTED.keys() < find_methods(lsat7_fit).keys()
    for name, (supported, _) in RESTRICTED.items():
        assert supported and supported < ALL, name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::psychobayes.ConvergenceWarning")
@pytest.mark.parametrize("kind", sorted(ALL))
def test_every_method_has_the_expected_outcome(kind):
    fit = build_model(kind).fit(draws=30, warmup=60, chains=2, **QUIET)
    failures = {}
    for name, method in find_methods(fit).items():
        supported, pattern = RESTRICTED.get(name, (ALL, ""))
        try:
            result = method()
        except pb.ModelError as error:
            if kind in supported or not re.search(pattern, str(error)):
                failures[name] = f"raised {error}"
        else:
            if kind not in supported:
                failures[name] = "did not raise"
            elif result is None or getattr(result, "empty", False):
                failures[name] = "returned no result"
        pyplot.close("all")
    assert failures == {}
