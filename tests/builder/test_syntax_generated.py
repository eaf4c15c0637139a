"""No model text raises anything but `ModelError` or `DataError`."""

import contextlib

import numpy as np
import pytest

import psychobayes as pb
from tests.support.syntax_generator import SyntaxGenerator, make_data


@pytest.mark.filterwarnings("ignore::psychobayes.errors.ConvergenceWarning")
@pytest.mark.parametrize("seeds", [range(15), pytest.param(range(15, 125), marks=pytest.mark.slow)])
def test_generated_syntax_is_fitted_or_rejected(seeds):
    data = make_data()
    fitted_count = 0
    for seed in seeds:
        text, options, groups = SyntaxGenerator(seed).draw_modules()
        with contextlib.suppress(pb.ModelError, pb.DataError):
            model = pb.Model(data, pb.Syntax(text, **options), *groups)
            assert repr(model), text
            estimate = model.optimize()
            assert np.isfinite(estimate.log_likelihood), text
            assert len(estimate.summary()), text
            fitted_count += 1
            estimate.summary(standardized=True)
            estimate.scores()
    assert fitted_count >= len(seeds) / 5
