"""Class and mastery probabilities as frames, and how far they can be trusted."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from psychobayes._util.arrays import Array
from psychobayes.errors import DataError, ModelError
from psychobayes.likelihood.response_patterns import distinct_rows
from psychobayes.prediction.scoring.scorer import Scorer
from psychobayes.spec import Classes
from psychobayes.spec.discrete_latents import level_column, profile_label

_BINARY = ["0", "1"]

type Views = dict[str, tuple[list[str], Array]]  # the levels of each, and each cell's level


class Classifier:
    """A view divides the cells: by class, by one attribute, or by whole profile."""

    def __init__(self, scorer: Scorer) -> None:
        classes = scorer.layout.description.classes
        if classes is None:
            raise ModelError(
                "This model has no classes or skills. Use scores(), or add a module such as "
                "pb.LatentClass, pb.Mixture or pb.Diagnostic."
            )
        self.scorer, self.classes = scorer, classes

    def classify(self, data: Any, by: str | None, conditioned: bool) -> pd.DataFrame:
        sample, views = self.scorer.read(data, conditioned), _views(self.classes, by)
        columns: dict[str, Any] = {}
        for name, own in self._probabilities(sample, views, conditioned).items():
            levels = views[name][0]
            if levels == _BINARY and name != self.classes.name:
                columns[name] = own[:, 1]
            else:
                # Rounding lets the first of several tied profiles win, in any batch.
                columns[name] = level_column(self.classes, levels, own.round(12).argmax(axis=1))
                columns |= {f"{name}_{level}": column for level, column in zip(levels, own.T)}
        return pd.DataFrame(columns, index=sample.index)

    def quality(self) -> pd.DataFrame:
        sample, views = self.scorer.read(None, True), _views(self.classes, "attribute")
        views |= _views(self.classes, "profile")
        rows = {}
        for name, own in self._probabilities(sample, views, True).items():
            doubt = special.entr(own).sum(axis=1) / np.log(max(own.shape[1], 2))
            by_person = [1 - doubt, own.max(axis=1), (own**2).sum(axis=1)]
            rows[name] = np.average(by_person, axis=1, weights=sample.frequencies)
        return pd.DataFrame.from_dict(rows, "index", columns=["entropy", "accuracy", "consistency"])

    def shares(self, values: Array, by: str | None) -> dict[str, Array]:
        """The population's shares under each row of values. Leading axes are kept."""
        description, found = self.scorer.layout.description, {}
        views, flat = _views(self.classes, by), values.reshape(-1, values.shape[-1])
        for known, label in enumerate(description.group_labels or [""]):
            names, functions = self._functions(views, known)
            shares = np.array([self._cell_shares(known, own) @ functions for own in flat])
            for name, column in zip(names, shares.T):
                found[name + f" | {label}" * bool(label)] = column.reshape(values.shape[:-1])
        return found

    def _functions(self, views: Views, known: int) -> tuple[list[str], sparse.csr_array]:
        """What to sum over the cells. Of a share that tied profiles hide, only its limits."""
        support, names, columns = self.scorer.supports[known], [], []
        hidden = "" in self.classes.tables and bool(self.classes.ties)
        for name, (levels, level) in views.items():
            if hidden and name == self.classes.name:
                first = np.unique(support.classes, return_index=True)[1]
                counts, order = np.bincount(support.classes), np.argsort(level[first])
                levels = [levels[level[first[k]]] + "+" * int(counts[k] > 1) for k in order]
                level = np.argsort(order)[support.classes]
            indicators = _indicators(level, len(levels))
            if levels != _BINARY or name == self.classes.name:
                names += [f"{name}={own}" for own in levels]
                columns.append(indicators)
                continue
            part = (np.bincount(support.classes, level) / np.bincount(support.classes))[
                support.classes
            ]
            limits = {name: level}
            if hidden and (part % 1).any():
                limits = {f"{name}, at least": part == 1, f"{name}, at most": part > 0}
            names += limits
            columns.append(sparse.csr_array(1.0 * np.column_stack(list(limits.values()))))
        return names, sparse.hstack(columns).tocsr()

    def _cell_shares(self, known: int, values: Array) -> Array:
        support = self.scorer.supports[known]
        if not self.classes.predictors:
            return support.cell_shares(values)
        if (sample := self.scorer.sample) is None:
            raise DataError(
                "Shares are averaged over the fitted persons' covariates, and this fit was saved "
                "without them. Use summary('share_at_mean'), or average classify(data)."
            )
        used = (sample.groups == known) & ~np.isnan(sample.values[:, support.predictors]).any(
            axis=1
        )
        shares = np.average(
            support.shares(values, sample.values[used])[0], 0, sample.frequencies[used]
        )
        cells = np.maximum(support.cell_shares(values), 1e-300)
        return cells * (shares / np.bincount(support.classes, cells))[support.classes]

    def _probabilities(self, sample: Any, views: Views, conditioned: bool) -> dict[str, Array]:
        functions = sparse.hstack([_indicators(level, len(own)) for own, level in views.values()])
        narrow = functions.toarray() if functions.shape[1] <= 64 else functions.tocsr()
        probabilities = self.scorer.compute_cell_expectations(sample, narrow, conditioned)
        ends = np.cumsum([len(levels) for levels, _ in views.values()])
        return dict(zip(views, np.split(probabilities, ends, axis=1)))


def _indicators(level: Array, count: int) -> sparse.csr_array:
    cells = np.arange(len(level))
    return sparse.csr_array((np.ones(len(level)), (cells, level)), (len(level), count))


def _views(classes: Classes, by: str | None) -> Views:
    if by not in (None, "class", "attribute", "profile"):
        raise ModelError(f"by= is 'class', 'attribute' or 'profile', not {by!r}.")
    cells = classes.cells()
    if classes.mixture or by in (None, "attribute"):
        return {name: (classes.variables[name], cells[name]) for name in classes.skills}
    profiles, position = distinct_rows(np.column_stack([cells[name] for name in classes.skills]))
    return {classes.name: (list(map(profile_label, profiles)), position)}
