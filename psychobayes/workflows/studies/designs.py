"""What studies of a model share: its simulated data, and fits that face as the truth does."""

import copy
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import as_responses
from psychobayes.errors import ModelError
from psychobayes.inference.postprocessing.label_switching import Labels
from psychobayes.inference.postprocessing.sign_alignment import mirrors
from psychobayes.prediction.simulation import Simulation, needed_columns
from psychobayes.results.estimate import Estimate
from psychobayes.results.fit import Fit
from psychobayes.spec import Layout
from psychobayes.workflows.protocols import StudyModel


def checked_model(model: Any, name: str = "model") -> StudyModel:
    if not isinstance(model, StudyModel):
        raise ModelError(f"{name}= takes a pb.Model, not {type(model).__name__}.")
    return model


def check_same_scale(fitted: StudyModel, truth: pd.Series) -> None:
    """A unit variance or a lone fixed slope sets a scale. Several fixed slopes restrict."""
    rows = [row for row in fitted._description if row.value and not row.hidden]
    slopes = [row for row in rows if row.kind in ("loading", "discrimination")]
    counts = Counter((row.labels[-1], row.group) for row in slopes)
    markers = [row for row in slopes if counts[row.labels[-1], row.group] == 1]
    for row in (*markers, *(row for row in rows if row.kind == "variance")):
        if not np.isclose(true := truth.get(row.name, row.value), row.value or 0):
            raise ModelError(
                f"fitted= holds {row.name} at {row.value:g}, but its truth is {true:.3g}, so their "
                "scales differ. Simulate with that value, or identify both models alike."
            )


def simulated(
    model: StudyModel, rng: np.random.Generator, n: int | None, **given: Any
) -> Simulation:
    """With nothing to say otherwise, there are as many persons as in the data, with their gaps."""
    sized = n is not None or any(given.get(x) is not None for x in ("latents", "covariates"))
    if sized or model._sample is None:
        return model.simulate(n, seed=rng, **given)
    description, sample = model._description, model._sample
    sample = sample if needed_columns(description) else sample.persons()
    simulation = model.simulate(len(sample), seed=rng, **given)
    if not any(item.answered for item in description.items.values()):
        gaps = np.hstack([sample.codes < 0, np.isnan(sample.values)]).T
        for name, own in zip([*description.items, *description.measures], gaps):
            if name in simulation.data and own.any():
                simulation.data[name] = simulation.data[name].mask(own)
    return simulation


def with_same_priors(model: StudyModel, data: pd.DataFrame) -> StudyModel:
    """Unlike `Model.with_data`, it lets only the starting values follow the new data."""
    other = copy.copy(model)
    other._responses = as_responses(data)
    other._description = description = copy.deepcopy(model._description)
    other._sample, other._layout = description.encode(other._responses), Layout(description)
    if any(row.start is not None for row in description):
        fresh = other._variant(restate=False)._description.parameters
        for row in (row for row in other._layout.free if row.name.lstrip("_") in fresh):
            reported = fresh[row.name.lstrip("_")]
            row.start = reported.start and reported.start * row.typical / reported.typical
    return other


def facing[R: (Fit, Estimate)](model: StudyModel, result: R, truth: pd.Series) -> R:
    """The same result, with its traits' directions and its classes' labels nearest the truth's."""
    layout, centre = result._layout, result._scorer.centre
    # An estimate has a layout of its own, without the hierarchy of slopes.
    if isinstance(result, Estimate):
        posterior = result._objective
    else:
        posterior = model._posterior(sampler=model._sampler("auto"))[0]
    names = [row.name.lstrip("_") for row in layout.rows]
    shown = np.array([layout.slots.get(name, slot) for slot, name in enumerate(names)])
    true, size = truth.reindex(names).to_numpy(), len(layout.free)
    typical = np.array([layout.rows[slot].typical for slot in shown])
    labels = Labels(layout)

    def seen(free: Array) -> Array:
        with np.errstate(all="ignore"):
            return layout.complete(free)[shown] / typical

    def turn(free: Array, signs: Array) -> Array:
        return labels.like(free * signs, seen(centre[:size] * signs), true / typical)

    def distance(signs: Array) -> float:
        return float(np.nansum((seen(turn(centre[:size], signs)) - true / typical)[:size] ** 2))

    signs = np.ones(size)
    for mirror in mirrors(layout, centre[:size]):
        nearer = distance(signs * mirror.signs) < distance(signs)
        if nearer and mirror.is_symmetry(posterior, centre[None, :size]):
            signs = signs * mirror.signs
    return result._turned(lambda free: turn(free, signs))
