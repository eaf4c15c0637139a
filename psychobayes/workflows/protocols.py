"""The interfaces through which workflows use a `Model`, which they do not import."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder import Module
from psychobayes.data import Responses, Sample
from psychobayes.inference.density import Posterior
from psychobayes.prediction.simulation import Simulation
from psychobayes.results.estimate import Estimate
from psychobayes.results.fit import Fit
from psychobayes.spec import Description, Layout, Prior
from psychobayes.spec.families import Families


class FittableModel(Protocol):
    """The members of `Model` that comparisons and invariance sequences use."""

    @property
    def parameters(self) -> pd.DataFrame: ...

    def fit(self, *args: Any, **options: Any) -> Fit: ...

    def optimize(self, method: str = ...) -> Estimate: ...

    def with_classes(self, classes: int) -> FittableModel: ...


@runtime_checkable
class StudyModel(FittableModel, Protocol):
    """The members of `Model` that simulation studies use."""

    _description: Description
    _families: Families
    _layout: Layout
    _modules: tuple[Module, ...]
    _priors: Mapping[str, Prior]
    _responses: Responses | None
    _sample: Sample | None

    @property
    def _data(self) -> Sample: ...

    def simulate(self, *args: Any, **options: Any) -> Simulation: ...

    def with_data(self, data: pd.DataFrame | Responses) -> StudyModel: ...

    def _posterior(self, *, sampler: str) -> tuple[Posterior, Array]: ...

    def _refuse_two_steps(self) -> None: ...

    def _sampler(self, name: str) -> str: ...

    def _variant(self, **switches: bool) -> StudyModel: ...
