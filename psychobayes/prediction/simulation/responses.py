"""Persons and their responses, from parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import Responses
from psychobayes.data.variables import cluster_codes
from psychobayes.errors import DataError, ModelError, listing
from psychobayes.prediction.simulation.parameters import draw_parameters
from psychobayes.prediction.simulation.persons import Simulator
from psychobayes.spec import Description, Layout
from psychobayes.spec.discrete_latents import level_column
from psychobayes.spec.families import Families


@dataclass(frozen=True)
class Simulation:
    """Simulated responses, with the latent values and parameters behind them."""

    data: pd.DataFrame
    latents: pd.DataFrame
    parameters: pd.Series
    _values: Array = field(repr=False)  # those of the layout, the hidden ones too


def needed_columns(description: Description) -> list[str]:
    """The columns that a model conditions on, and so cannot simulate."""
    covariates = [
        m
        for x, m in description.measures.items()
        if m.exogenous and x not in description.predicting
    ]
    names = [part.column for measure in covariates for part in measure.parts]
    names += [description.grouping.column] if description.grouping else []
    names += [description.cluster] if description.cluster else []
    return list(dict.fromkeys(names))


def simulate(
    layout: Layout,
    families: Families,
    n: int | None,
    parameters: Any,
    latents: Any,
    persons: Responses | None,
    seed: Any,
) -> Simulation:
    description, rng = layout.description, np.random.default_rng(seed)
    if latents is not None and description.classes:
        raise ModelError(
            "latents= is not supported with classes. Give their shares in parameters=."
        )
    given = None if latents is None else _given_latents(description.latents, latents)
    index = _index(description, n, given, persons)
    values, data = draw_parameters(layout, parameters, rng), pd.DataFrame(index=index)
    groups, clusters = np.zeros(len(index), int), np.arange(len(index))
    x = np.zeros((len(index), len(description.measures)))
    if persons is not None:
        data = pd.DataFrame(
            {name: persons.column(name) for name in needed_columns(description)}, index
        )
        groups = description.grouping.encode(persons) if description.grouping else groups
        clusters = cluster_codes(persons, description.cluster) if description.cluster else clusters
        for column, (name, measure) in enumerate(description.measures.items()):
            if measure.exogenous and name not in description.predicting:
                x[:, column] = measure.read(persons)

    simulator, known = Simulator(layout, families), None if given is None else given.to_numpy()
    persons_ = simulator.persons(values, x, groups, clusters, rng, known)
    codes, system = simulator.codes(values, persons_, rng), simulator.systems[0]
    x, theta = (system.observe @ persons_.nodes).T, persons_.nodes[system.latents].T
    discrete: dict[str, Any] = {}
    if classes := description.classes:
        levels = {name: own[persons_.cells] for name, own in classes.cells().items()}
        discrete = {
            n: level_column(classes, classes.variables[n], levels[n]) for n in classes.skills
        }
        discrete |= {name: np.take(own, levels[name]) for name, own in classes.points.items()}
    columns = {
        name: item.coding.decode(c, rng)
        for (name, item), c in zip(description.items.items(), codes.T)
    }
    columns |= {
        name: c for (name, m), c in zip(description.measures.items(), x.T) if not m.exogenous
    }
    for item in description.items.values():
        if item.answered:
            column = pd.Series(columns[item.answered])
            columns[item.answered] = column.where(columns[item.name] > 0).array
    columns = {
        name: column
        for name, column in columns.items()
        if not ((item_ := description.items.get(name)) and (item_.answered or item_.unseen))
    }
    discrete |= {
        name: item.coding.decode(own, rng)
        for (name, item), own in zip(description.items.items(), codes.T)
        if item.unseen
    }
    named = {row.name: values[layout.slots[row.name]] for row in description if not row.hidden}
    return Simulation(
        pd.DataFrame(columns | {name: column.array for name, column in data.items()}, index),
        pd.DataFrame(dict(zip(description.latents, theta.T)) | discrete, index),
        pd.Series(named),
        values,
    )


def _index(
    description: Description, n: int | None, given: pd.DataFrame | None, persons: Responses | None
) -> pd.Index:
    if persons is None and (needed := needed_columns(description)):
        raise DataError(f"Pass covariates=, a frame with the columns {listing(needed)}.")
    indexes = [
        frame.index
        for frame in (None if persons is None else persons.frame, given)
        if frame is not None
    ]
    if isinstance(n, int | np.integer) and n > 0:
        indexes.append(pd.RangeIndex(n))
    elif n is not None or not indexes:
        raise ModelError(f"n is the number of persons to simulate, 1 or more, not {n!r}.")
    if len(set(map(len, indexes))) > 1:
        raise ModelError(
            f"n, latents= and the covariates must have equally many persons, not "
            f"{listing(map(len, indexes))}. Leave n out, or pass covariates= of that length."
        )
    return indexes[0]


def _given_latents(names: list[str], latents: Any) -> pd.DataFrame:
    frame = pd.DataFrame(latents)
    if isinstance(latents, pd.DataFrame | Mapping):
        frame = frame.reindex(columns=names)
    if frame.shape[1] != len(names) or not np.isfinite(frame.astype(float)).all(axis=None):
        raise ModelError(f"latents= needs a finite value of {listing(names)} for each person.")
    return frame.set_axis(names, axis=1).astype(float)
