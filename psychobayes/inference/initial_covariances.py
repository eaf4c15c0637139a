"""Finds initial values with valid covariance matrices, or says why a model has none."""

import numpy as np
from scipy import optimize

from psychobayes._util.arrays import Array
from psychobayes.errors import ModelError, listing
from psychobayes.inference.density import Chart
from psychobayes.likelihood import System, obstacle, systems
from psychobayes.likelihood.ram_model import EIGENVALUE_TOLERANCE, scale_to_correlations
from psychobayes.likelihood.singularity import (
    compute_null_space,
    make_generic_values,
    require_full_rank,
)
from psychobayes.spec import Layout
from psychobayes.spec.correlations import correlation_blocks

_MARGINS = (0.1, 1e-3)  # the smallest eigenvalue that each attempt at a repair aims for
_MAX_EVALUATIONS = 100
_STEP = 1e-6


class _CovarianceConditions:
    """One group's conditions: the residual correlations are positive definite outside their
    generic null space, and so are the implied correlations of the variables that have a density."""

    def __init__(self, layout: Layout, system: System, generic_values: Array) -> None:
        description = layout.description
        self.system = system
        self.generic_values = generic_values
        self.nullity = compute_null_space(system, generic_values).shape[1]
        self.names = []
        if not description.products and obstacle(description) is None:
            self.names = [*description.measures, *description.traits]
        indices = [system.place[name] for name in self.names]
        self.selection = np.eye(len(system.between))[indices]
        self.is_between = system.between[indices]
        if self.names:
            self.selection[: len(system.observe)] = system.observe

    def compute_implied_correlations(self, values: Array) -> Array:
        _, within, between = self.system.moments(*self.system.matrices(values))
        levels = [self.selection @ level @ self.selection.T for level in (within, between)]
        covariance = np.where(self.is_between, levels[1], levels[0])
        return scale_to_correlations(covariance * (self.is_between[:, None] == self.is_between))

    def compute_eigenvalues(self, values: Array) -> Array:
        """All are positive where the conditions hold. Supports batch dimensions."""
        residual = np.linalg.eigvalsh(self.system.compute_residual_correlations(values))
        kept = np.argsort(np.abs(residual), axis=-1)[..., self.nullity :]
        implied = np.full((*values.shape[:-1], len(self.names) + 1), -1.0)
        if self.is_solvable(values):
            implied = np.linalg.eigvalsh(self.compute_implied_correlations(values))
        return np.concatenate([np.take_along_axis(residual, kept, axis=-1), implied], axis=-1)

    def is_solvable(self, values: Array) -> bool:
        paths = self.system.matrices(values)[0]
        determinants = np.linalg.det(np.eye(paths.shape[-1]) - paths)
        return bool((np.abs(determinants) > EIGENVALUE_TOLERANCE).all())

    def is_satisfied(self, values: Array) -> bool:
        return bool(self.compute_eigenvalues(values).min() > EIGENVALUE_TOLERANCE)

    def format_error(self, values: Array) -> str:
        system = self.system
        if not self.is_solvable(values):
            paths = system.matrices(values)[0]
            left, _, right = np.linalg.svd(np.eye(len(paths)) - paths)
            names = _list_involved(system.nodes, left[:, -1] * right[-1], 1e-8)
            return (
                f"The fixed paths among {names} form a feedback loop with a gain of 1, so their "
                "equations have no solution. Free or change one of those paths."
            )
        correlations = system.compute_residual_correlations(self.generic_values)
        is_perfect = np.abs(np.abs(np.triu(correlations, 1)) - 1) < EIGENVALUE_TOLERANCE
        for first, second in np.argwhere(is_perfect):
            difference = correlations[first] - correlations[first, second] * correlations[second]
            if others := _list_involved(system.nodes, difference, 1e-8):
                a, b = (system.nodes[index] for index in (first, second))
                return (
                    f"The correlation of {a!r} and {b!r} is fixed at "
                    f"{correlations[first, second]:.0f}, so their covariance matrix is not "
                    f"positive definite unless both correlate alike with {others}. Constrain "
                    "those covariances to be equal, or replace the two with one variable."
                )
        eigenvalues, eigenvectors = np.linalg.eigh(system.compute_residual_correlations(values))
        if eigenvalues[0] < -EIGENVALUE_TOLERANCE or eigenvalues[self.nullity] < 1e-6:
            return (
                "The fixed variances and covariances are not positive definite, whatever the "
                f"free ones. Change those of {_list_involved(system.nodes, eigenvectors[:, 0])}."
            )
        eigenvectors = np.linalg.eigh(self.compute_implied_correlations(values))[1]
        return (
            f"The implied covariance matrix of {_list_involved(self.names, eigenvectors[:, 0])} "
            "is singular, so the model has no likelihood. Free a variance that is fixed at 0, or a "
            "correlation that is fixed at 1."
        )


def repair_covariances(layout: Layout, free: Array) -> Array:
    """Return free values near these at which the covariance matrices are valid, if any are."""
    conditions = _build_conditions(layout)
    if not len(free) or all(c.is_satisfied(layout.complete(free)) for c in conditions):
        return free
    chart = Chart(layout)
    # At a path of exactly 0, the gradient of a variance by that path vanishes.
    initial = chart.inverse(free) + np.random.default_rng(0).normal(0, 0.05, len(free))

    steps = _STEP * np.eye(len(free) + 1, len(free), -1)

    def compute_penalty(x: Array, margin: float) -> tuple[float, Array]:
        """The log of the eigenvalues' shortfall from the margin, and its forward differences."""
        values = layout.complete(chart.forward(x + steps)[0])
        eigenvalues = np.hstack([c.compute_eigenvalues(values) for c in conditions])
        penalties = np.log1p(np.square((1 - eigenvalues / margin).clip(0)).sum(axis=1))
        return penalties[0], (penalties[1:] - penalties[0]) / _STEP

    for margin in _MARGINS:
        with np.errstate(all="ignore"):
            initial = optimize.minimize(
                compute_penalty,
                initial,
                args=(margin,),
                method="L-BFGS-B",
                jac=True,
                bounds=optimize.Bounds(initial - 15, initial + 15),
                options={"maxfun": _MAX_EVALUATIONS, "ftol": 1e-4},
            ).x
        repaired = chart.forward(initial)[0]
        if all(c.is_satisfied(layout.complete(repaired)) for c in conditions):
            return repaired
    return repaired


def check_covariances(layout: Layout, values: Array) -> None:
    """Raise `ModelError` unless the covariance matrices are valid at these repaired values."""
    description = layout.description
    for parameter in description:
        if parameter.kind == "_noise" and not values[layout.slots[parameter.name]] > 0:
            raise ModelError(
                f"The fixed variances and covariances leave the ordinal item "
                f"{parameter.labels[0]!r} no residual variance of its own. Fix that variance above "
                "0, and its residual correlations farther from 1 and -1."
            )
    if description.items or description.classes or obstacle(description):
        require_full_rank(
            layout,
            "A model with discrete items, classes or latent products",
            "Replace those variables with one.",
        )
    for condition in _build_conditions(layout):
        if not condition.is_satisfied(values):
            raise ModelError(condition.format_error(values))


def _build_conditions(layout: Layout) -> list[_CovarianceConditions]:
    """None, if the parameter transform guarantees them."""
    group_systems = systems(layout)
    is_present = layout.constants != 0
    if not correlation_blocks(layout)[1] and all(_is_regular(s, is_present) for s in group_systems):
        return []
    generic_values = make_generic_values(layout)
    return [_CovarianceConditions(layout, system, generic_values) for system in group_systems]


def _is_regular(system: System, is_present: Array) -> bool:
    """Whether there is no feedback loop, and no variance is fixed at 0."""
    modeled = np.setdiff1d(np.arange(len(system.nodes)), system.covariates)
    has_path = is_present[system.path_slots[np.ix_(modeled, modeled)]]
    has_loop = np.linalg.matrix_power(has_path, max(len(modeled), 1)).any()
    return bool(is_present[system.spread_slots[modeled, modeled]].all() and not has_loop)


def _list_involved(names: list[str], weights: Array, threshold: float = 1e-3) -> str:
    return listing(name for name, weight in zip(names, weights) if abs(weight) > threshold)
