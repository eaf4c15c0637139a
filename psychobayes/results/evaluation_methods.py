"""`Appraisal`: the methods of a fit that judge the model and its measurement."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from psychobayes.errors import ModelError
from psychobayes.evaluation import item_tables
from psychobayes.evaluation.criteria import NAMES, Criteria, checked_sample, criteria
from psychobayes.evaluation.fit_indices import fit_indices
from psychobayes.evaluation.modification_indices import modifications
from psychobayes.evaluation.predictive.checks import calibrated, predictive_checks
from psychobayes.evaluation.reliability import marginal_reliabilities, omegas
from psychobayes.evaluation.sensitivity import sensitivity
from psychobayes.inference.convergence_report import Run
from psychobayes.results import arviz_export, tables
from psychobayes.results.ppmc import Ppmc
from psychobayes.results.result import Result

if TYPE_CHECKING:
    import xarray as xr

P_VALUES = ("posterior", "sampled", "calibrated")


class Appraisal(Result):
    _run: Run

    def ppmc(
        self,
        checks: Any = None,
        draws: int = 200,
        p_values: str = "posterior",
        refits: int = 100,
        seed: Any = 0,
        progress: bool = True,
    ) -> Ppmc:
        """Compare the data with replicates: p = P(D(replicate, parameters) > D(data, parameters)).

        This is the method of Gelman, Meng & Stern (1996). Replicates have new persons, and the
        data's groups and covariates. Each draw imputes the missing values (Gelman et al. 2005), so
        the checks hold when those are missing at random.

        Parameters
        ----------
        checks
            Names and functions, or a dict of them; by default, those that suit the model. A
            function takes a DataFrame and a Series of parameters, and returns a number or Series.
        draws
            The number of replicates.
        p_values
            ``"posterior"`` ones are conservative. ``"sampled"`` ones use one draw of the parameters
            (Johnson 2007), and ``"calibrated"`` ones rank each among those of ``refits`` fitted
            replicates (Hjort, Dahl & Steinbakk 2006). Both are uniform under the model.

        Examples
        --------
        >>> import psychobayes as pb
        >>> data = pb.datasets.load("lsat7")
        >>> fit = pb.Model(data, pb.IRT("ability", data.columns)).fit(seed=1, progress=False)
        >>> fit.ppmc("odds_ratio")["odds_ratio"].shape
        (10, 4)
        """
        self._scorer.check_no_added_terms("ppmc()")
        if p_values not in P_VALUES:
            raise ModelError(f"p_values= is one of {P_VALUES}, not {p_values!r}.")
        rng = np.random.default_rng(seed)
        if p_values == "calibrated":
            checked_sample(self._scorer)
            return Ppmc(calibrated(self._scorer, checks, draws, refits, rng, progress), p_values)
        return Ppmc(predictive_checks(self._scorer, checks, draws, p_values, rng), p_values)

    def criteria(
        self, conditional: bool = False, pointwise: bool = False, draws: int | None = None
    ) -> pd.DataFrame:
        """DIC, WAIC and LOO as deviances, so that lower is better, with their SEs.

        They use each person's marginal likelihood, or each cluster's. With D = -2 log p(y),
        ``dic`` = mean D + (mean D - D at the means) (Spiegelhalter et al. 2002), and
        ``dic_variance`` = mean D + var(D) / 2 (Gelman et al. 2004). WAIC and LOO are as in Vehtari,
        Gelman & Gabry (2017); ``high_k`` counts the units for which LOO is unreliable.

        ``conditional`` ones are given each person's latent variables, and do not compare with
        marginal ones (Merkle, Furr & Rabe-Hesketh 2019). ``pointwise`` gives each unit's part.
        ``draws`` is 1,000 by default, or 400 with importance sampling or if ``conditional``.
        """
        self._scorer.check_no_added_terms("criteria()")
        found = (
            self._criteria
            if not conditional and draws is None
            else criteria(self._scorer, draws, conditional)
        )
        table, label = found.pointwise.copy() if pointwise else found.table(), "conditional_"
        names = {name: label + name for name in NAMES} if conditional else {}
        return table.rename(columns=names) if pointwise else table.rename(names)

    @cached_property
    def _criteria(self) -> Criteria:
        return criteria(self._scorer, None)

    def to_arviz(
        self, groups: str | list[str] | None = None, draws: int = 250, seed: Any = 0
    ) -> xr.DataTree:
        """`idata` with at most ``draws`` a chain, the observed data, and these further groups.

        They are ``"posterior_predictive"`` and ``"log_likelihood"`` by default, and also
        ``"prior_predictive"`` and ``"log_prior"``. Each column is a variable, without its gaps.
        """
        self._scorer.check_no_added_terms("to_arviz()")
        default = ["posterior_predictive", "log_likelihood"]
        names = [groups] if isinstance(groups, str) else default if groups is None else list(groups)
        stats = dict(self._run.stats)
        if "diverging" in stats:  # a count for a compound step, and a mask in ArviZ
            stats["diverging"] = stats["diverging"] > 0
        return arviz_export.extended(self._scorer, stats, names, draws, np.random.default_rng(seed))

    def sensitivity(self) -> pd.DataFrame:
        """How each free parameter responds to a power of the prior, and of the likelihood.

        This is ArviZ's power scaling (Kallioinen, Paananen, Burkner & Vehtari 2024). Above 0.05,
        the prior matters: beside a low value for the likelihood the data are weak, and beside a
        high one the two conflict.
        """
        self._scorer.check_no_added_terms("sensitivity()")
        return sensitivity(self._scorer)

    def fit_indices(self) -> pd.DataFrame:
        """Bayesian RMSEA, CFI and TLI of a model of continuous variables.

        With p moments and D the chi-square of a draw, RMSEA = sqrt(max(D - p, 0) / ((p - pD) N))
        (Garnier-Villarreal & Jorgensen 2020). The interval is that of this sample's misfit, and is
        narrower than a confidence interval for the population's.
        """
        self._scorer.check_no_added_terms("fit_indices()")
        return tables.intervals(fit_indices(self._scorer), "index")

    def residual_correlations(self, draws: int = 400) -> pd.DataFrame:
        """Each pair's observed correlation less that of the replicates, the largest first.

        The limits include sampling error, so those of a true model cover 0. Items count by their
        points. Missing values are imputed in each draw, which shrinks a pair's residual toward 0.
        """
        self._scorer.check_no_added_terms("residual_correlations()")
        rng = np.random.default_rng(0)
        check = predictive_checks(self._scorer, "correlation", draws, "posterior", rng)[
            "correlation"
        ]
        gaps, limits = check.realized - check.replicated, [0.025, 0.975]
        quantile = np.nanquantile if np.isnan(gaps).any() else np.quantile  # the latter is faster
        lower, upper = quantile(gaps, limits, axis=0)
        table = check.table[["realized", "replicated"]].set_axis(["observed", "expected"], axis=1)
        table = table.assign(residual=table.observed - table.expected, lower=lower, upper=upper)
        return table.astype(float).sort_values("residual", key=abs, ascending=False)

    def modifications(self) -> pd.DataFrame:
        """The fixed and equal parameters, ranked by how much they want freeing.

        ``chi_square`` is the score test (Sorbom 1989). ``change`` and its limits approximate the
        posterior of the change, were that one alone freed under a flat prior.
        """
        self._scorer.check_no_added_terms("modifications()")
        return modifications(self._scorer)

    def reliability(self) -> pd.DataFrame:
        """Omega of each scale's sum, and the marginal reliability of each latent's EAP scores.

        omega = var(E(sum | latents)) / var(sum) (McDonald 1999), which for ordinal items is that
        of the answers themselves (Green & Yang 2009). Hierarchical omega is given one latent.
        Reversed indicators are turned round.
        """
        self._scorer.check_no_added_terms("reliability()")
        with threadpool_limits(1):
            marginal = marginal_reliabilities(self._scorer)
            return tables.intervals(omegas(self._scorer) | marginal, "coefficient")

    def item_table(self, group: Any = None) -> pd.DataFrame:
        """One row an item: classical statistics, slope, mean difficulty, infit and outfit.

        Estimates are medians, with 95% limits; the parameters are those of ``group``. Infit and
        outfit (Wright & Masters 1982) use draws of the traits, and so centre on 1 in a short test.
        With missing responses, ``mean`` and ``rest_correlation`` are those of the completed data,
        and the ``observed_`` columns are those of the persons who responded.
        """
        self._scorer.check_no_added_terms("item_table()")
        return item_tables.item_table(self._scorer, self._layout.description.locate(group)[0])

    def score_table(
        self, latent: str | None = None, scale: tuple[float, float] | None = None, group: Any = None
    ) -> pd.DataFrame:
        """The trait's posterior given each raw score on all its items (Thissen et al. 1995).

        ``scale`` gives the population a mean and SD, such as (500, 100). The prior is the whole
        population's, and the items' parameters are those of ``group``.
        """
        if self._scorer.added_terms.depend_on_latents:
            self._scorer.check_no_added_terms("score_table()")
        return item_tables.score_table(
            self._scorer, latent, self._layout.description.locate(group)[0], scale
        )

    def above(self, cut: Any, data: Any = None, conditioned: bool = False) -> pd.DataFrame:
        """Each person's P(latent > cut), with 95% limits for the parameters' uncertainty.

        ``cut`` is a number, or a dict by latent variable. ``conditioned`` is as in `scores`.
        """
        if self._scorer.added_terms.depend_on_latents:
            self._scorer.check_no_added_terms("above()")
        return item_tables.above(self._scorer, cut, data, conditioned)
