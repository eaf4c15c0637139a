"""The compiled gradient of the 3PL and 4PL against the generic one, which uses array operations."""

import numpy as np
import pytest

from psychobayes.spec.families.base import Family
from psychobayes.spec.families.cumulative import FourPL, ThreePL
from psychobayes.spec.families.links import LINKS


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("family_type", [ThreePL, FourPL])
def test_the_kernel_equals_the_generic_gradient(family_type, link):
    rng = np.random.default_rng(0)
    family = family_type(LINKS[link])
    parameters = {"discrimination": rng.normal(size=6), "intercept": rng.normal(size=(1, 6))}
    parameters |= {name: rng.uniform(0, 0.3, 6) for name in family.asymptotes}
    theta = rng.normal(0, 2, 300)
    items = rng.integers(6, size=300)
    codes = rng.integers(2, size=300)
    arguments = (theta, parameters, items, codes, 2, rng.exponential(size=300))
    logs, gradients = family.linearize_chosen(*arguments)
    expected_logs, expected_gradients = Family.linearize_chosen(family, *arguments)
    np.testing.assert_allclose(logs, expected_logs, atol=1e-7)
    for name, expected in expected_gradients.items():
        np.testing.assert_allclose(gradients[name], expected, rtol=1e-6, atol=1e-7, strict=True)
