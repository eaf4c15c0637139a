"""`Result`: what a fit and a point estimate have in common."""

import os
from typing import Any

import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError
from psychobayes.evaluation import standardization
from psychobayes.prediction.scoring import Classifier, Scorer
from psychobayes.prediction.scoring.plausible_values import plausible_values, values_needed
from psychobayes.prediction.scoring.reporting_scale import compute_references, get_reference
from psychobayes.results.storage import write_parquet
from psychobayes.spec import Layout, display, name_of
from psychobayes.spec.families import Families
from psychobayes.spec.parameters import squeeze
from psychobayes.spec.scale_reference import ScaleReference


class Result:
    """Values of a model's parameters, as chains x draws x values."""

    def __init__(
        self, layout: Layout, families: Families, sample: Sample | None, values: Array
    ) -> None:
        self._layout, self._sample, self._values = layout, sample, values
        self._scorer = Scorer(layout, families, values, sample)

    @property
    def parameters(self) -> pd.DataFrame:
        """The model's parameter table, with each prior in force."""
        return display.parameter_table(self._layout.description)

    @property
    def families(self) -> dict[str, str]:
        """The family and link of each discrete item."""
        return {name: f"{i.family} {i.link}" for name, i in self._layout.description.items.items()}

    def scores(
        self,
        data: Any = None,
        method: str = "eap",
        conditioned: bool = False,
        cores: int | None = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """Each person's score and its SD, indexed as the input. New data may lack some items.

        ``"eap"`` is the posterior mean, E(theta | y). From a fit it runs over draws of the item
        parameters, so its SD includes their uncertainty. ``"map"``, ``"ml"`` and ``"wle"`` (Warm
        1989) use the parameters' posterior means. Where ML is infinite, as for a perfect score,
        the WLE stands in and the column ``<trait>_extreme`` is true. For continuous indicators,
        ML and WLE are Bartlett's scores.

        The prior is the whole population's, so that a person's group and covariates do not move
        their score, unless ``conditioned``. Item parameters that vary by group always apply.
        Blocks of persons are shared among ``cores``, or the workers of a Dask ``client``.
        """
        return self._scorer.scores(data, method, conditioned, cores, client)

    def plausible_values(
        self,
        n: int = 5,
        data: Any = None,
        seed: Any = None,
        scale: tuple[float, float] | None = None,
        cores: int | None = None,
        client: Any = None,
    ) -> pd.DataFrame:
        """``n`` draws from each person's posterior, p(theta | y) (Mislevy 1991).

        They are conditioned on groups and covariates. Each set uses one draw of the parameters for
        all persons, and the first few sets already span the chains. From `Model.optimize`, all
        sets treat the estimates as known.
        Classes and skills are drawn too. A row with a count appears once for each of its persons.

        ``scale``, such as (500, 100), gives the fitted persons that weighted mean and SD in each
        set; new ``data`` are put on their scale. With an `Anchor`, the base fit's persons have that
        mean and SD, so the difference between the two populations is kept. ``cores`` or a Dask
        ``client`` changes no value.
        """
        return pd.concat(plausible_values(self._scorer, n, data, seed, scale, cores, client))

    def write_plausible_values(
        self,
        path: str | os.PathLike[str],
        n: int = 5,
        data: Any = None,
        seed: Any = None,
        scale: tuple[float, float] | None = None,
        cores: int | None = None,
        client: Any = None,
    ) -> None:
        """The same `plausible_values` as one Parquet file, without holding them all in memory."""
        write_parquet(path, plausible_values(self._scorer, n, data, seed, scale, cores, client))

    def plausible_values_needed(
        self, correlation: float | None = None, error: float | None = None
    ) -> pd.Series:
        """How many plausible values a person's mean of them needs, for each latent variable.

        With v the mean posterior variance, the mean of M values lies sqrt(v / M) from the EAP, in
        root mean square. ``error`` bounds that. With s^2 the variance of the EAPs, the two
        correlate sqrt(s^2 / (s^2 + v / M)), which must reach ``correlation``; by default 0.99.

        >>> import psychobayes as pb
        >>> data = pb.datasets.load("lsat7")
        >>> estimate = pb.Model(data, pb.IRT("ability", data.columns)).optimize()
        >>> int(estimate.plausible_values_needed(correlation=0.95)["ability"])
        12
        """
        return values_needed(self._scorer, correlation, error)

    def classify(
        self, data: Any = None, by: str | None = None, conditioned: bool = True
    ) -> pd.DataFrame:
        """Each person's P(class | y), averaged over draws of the parameters; indexed as the input.

        For classes, or with ``by="profile"``, the first column holds the most probable one, and
        the others the probability of each. Otherwise a binary attribute has one column, the
        probability of mastery, and a skill with more levels has columns as classes do.

        The prior is given the person's group and covariates; if not ``conditioned``, it is the
        whole population's at the covariates' means. Two-step outcomes are never used.
        """
        return Classifier(self._scorer).classify(data, by, conditioned)

    def mastery(self, data: Any = None) -> pd.DataFrame:
        """Each person's P(theta > the mean difficulty of a family of items), one column a family.

        That is the chance that they would more often pass than fail a typical item of it (Janssen,
        Tuerlinckx, Meulders & De Boeck 2000).
        """
        return self._scorer.mastery(data)

    def classification(self) -> pd.DataFrame:
        """How surely the fitted persons are classified, by class, or by attribute and profile.

        With p a person's probabilities of the K levels, these are means over persons. ``entropy``:
        1 + sum(p log p) / log K (Ramaswamy, DeSarbo, Reibstein & Robinson 1993). ``accuracy``:
        max(p), the share whose most probable level is right. ``consistency``: sum(p^2), the chance
        that two independent draws agree (Wang, Song, Chen, Meng & Ding 2015).
        """
        return Classifier(self._scorer).quality()

    def implied_moments(self, latents: bool = False) -> pd.DataFrame:
        """The means and covariances that a linear model implies, by group and level."""
        return standardization.implied_moments(self._layout, self._values, latents)

    def _find_references(self, compute_moments: bool) -> dict[str, ScaleReference]:
        """For `Anchor`: the reference population of each latent variable's reporting scale."""
        if compute_moments:
            return compute_references(self._scorer)
        description = self._layout.description
        return {latent: get_reference(description, latent) for latent in description.latents}

    def _standardized(self, values: Array, kind: str | list[str] | None) -> dict[str, Array]:
        found = standardization.standardized(self._layout, values)
        if not found:
            raise ModelError("Every standardized parameter is constant. Use standardized=False.")
        if kind is None:
            return found
        description, names = self._layout.description, []
        selector, patterns = description.selector(), [kind] if isinstance(kind, str) else kind
        if description.traits:  # their standardized forms have names of their own
            names = [name for pattern in patterns for name in found if _means(pattern, name)]
        names = names or [
            row.name if row.expression else name_of(row.kind, row.labels, row.group or group)
            for pattern in patterns
            for row in selector.rows(pattern)
            for group in description.groups
        ]
        if not found.keys() & set(names):
            raise ModelError(
                f"{kind!r} has no standardized estimate. Correlations are listed as covariances."
            )
        return {name: found[name] for name in names if name in found}


def _means(pattern: str, name: str) -> bool:
    pattern, name = squeeze(pattern), squeeze(name)
    return name == pattern or name.startswith(
        (f"{pattern}[", pattern[:-1] + ",", pattern[:-1] + "|")
    )
