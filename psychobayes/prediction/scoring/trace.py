"""Scores from the latent draws of a PyMC trace, for models whose added terms depend on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import DataError, ModelError
from psychobayes.prediction.scoring.scorer import Scorer
from psychobayes.spec.added_terms import AddedTerms
from psychobayes.spec.discrete_latents import level_column

if TYPE_CHECKING:
    import xarray as xr


class TraceScorer(Scorer):
    """Summarizes the sampled p(theta | y, added terms), which no integrator can evaluate.

    A row with a count is expanded to its persons, since the added terms may distinguish them.
    """

    splits_persons = False

    def __init__(self, scorer: Scorer, added_terms: AddedTerms, posterior: xr.Dataset) -> None:
        sample = None if scorer.sample is None else scorer.sample.persons()
        super().__init__(scorer.layout, scorer.families, scorer.draws, sample)
        self.added_terms = added_terms
        self._posterior = posterior

    def without_persons(self) -> Scorer:
        return self

    def read(self, data: Any, conditioned: bool) -> Sample:
        description = self.layout.description
        if data is not None:
            self.check_no_added_terms("Scoring data=")
        sample = super().read(None, conditioned)
        has_covariates = any(measure.exogenous for measure in description.measures.values())
        if not conditioned and (has_covariates or description.grouping or description.cluster):
            raise ModelError(
                f"With {self.added_terms}, results come from the trace's latent draws, which are "
                "conditioned on groups, covariates and clusters. Pass conditioned=True."
            )
        if dropped_count := int(description.dropped(sample).sum()):
            raise DataError(
                f"{dropped_count} persons were left out of the fit for a missing covariate, so the "
                "trace has no valid latent draws for them. Remove those rows, and sample again."
            )
        return sample

    def scores_of(self, sample: Sample, method: str, conditioned: bool) -> pd.DataFrame:
        description = self.layout.description
        if method != "eap":
            self.check_no_added_terms(f"scores(method={method!r})")
        names = self._continuous_latents
        if not names and description.classes:
            names = list(description.classes.points)
        if not names:
            raise ModelError("This model's latent variables are discrete. Use classify().")
        columns = {}
        for name in names:
            draws = self._get_latent_draws(name)
            columns[name] = draws.mean(axis=(0, 1))
            columns[f"{name}_sd"] = draws.std(axis=(0, 1))
        return pd.DataFrame(columns, index=sample.index)

    def drawn(self, sample: Sample, values: Array, rng: np.random.Generator) -> dict[str, Any]:
        """The latent draws that were sampled with ``values``, which must be from `spread`."""
        draw_count = self.draws.shape[0] * self.draws.shape[1]
        if len(values) > draw_count:
            raise ModelError(
                f"n={len(values)} plausible values exceed the trace's {draw_count} latent draws. "
                "Lower n=, or sample more draws."
            )
        indices = self.select_draw_indices(len(values))
        columns: dict[str, Any] = {
            name: self._get_latent_draws(name)[indices] for name in self._continuous_latents
        }
        if classes := self.layout.description.classes:
            for name in classes.skills:
                columns[name] = [
                    level_column(classes, classes.variables[name], levels)
                    for levels in self._get_level_draws(name)[indices]
                ]
        return columns

    def compute_cell_expectations(
        self, sample: Sample, functions: Array | sparse.csr_array, conditioned: bool
    ) -> Array:
        classes = self.layout.description.classes
        assert classes is not None
        sizes = [len(levels) for levels in classes.variables.values()]
        cell_codes = np.ravel_multi_index(tuple(classes.cells().values()), sizes)
        draw_codes = np.ravel_multi_index(
            tuple(self._get_level_draws(name) for name in classes.variables), sizes
        )
        cells = np.searchsorted(cell_codes, draw_codes).reshape(-1, len(sample))
        persons = np.broadcast_to(np.arange(len(sample)), cells.shape)
        counts = sparse.csr_array(
            (np.ones(cells.size), (persons.ravel(), cells.ravel())),
            shape=(len(sample), len(cell_codes)),
        )
        return (counts @ sparse.csr_array(functions)).toarray() / len(cells)

    def compute_mastery(self, sample: Sample, cut_indices: Array) -> Array:
        theta = self._get_latent_draws(self.layout.description.traits[0])
        return np.column_stack(
            [(theta > self.draws[..., [index]]).mean(axis=(0, 1)) for index in cut_indices]
        )

    @property
    def _continuous_latents(self) -> list[str]:
        description = self.layout.description
        return [name for name in description.latents if name not in description.noise]

    def _get_latent_draws(self, name: str) -> Array:
        """Chains x draws x persons, in the order of the fitted persons."""
        index = self.read(None, True).index
        if name not in self._posterior or "person" not in self._posterior[name].dims:
            raise ModelError(
                f"Counting {self.added_terms} requires the draws of {name!r}, which the trace "
                "lacks. Include it in var_names= of pm.sample."
            )
        draws = self._posterior[name].transpose("chain", "draw", "person")
        if draws.sizes["person"] != len(index):
            raise DataError(
                f"The trace has draws of {name!r} for {draws.sizes['person']} persons, but the "
                f"data have {len(index)}. Attach the trace to the model that it was sampled from."
            )
        if index.is_unique and index.nlevels == 1:
            order = draws.get_index("person").get_indexer(index)
            if (order >= 0).all():
                return draws.to_numpy()[..., order]
        return draws.to_numpy()

    def _get_level_draws(self, name: str) -> Array:
        """The level indices of a discrete variable: the inverse of `Classes.codes`."""
        classes = self.layout.description.classes
        assert classes is not None
        draws = self._get_latent_draws(name)
        if name in classes.points:
            points = np.array(classes.points[name])
            order = np.argsort(points)
            midpoints = (points[order][1:] + points[order][:-1]) / 2
            return order[np.searchsorted(midpoints, draws)]
        return draws.astype(np.intp) - int(classes.mixture)
