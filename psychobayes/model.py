"""`Model`: the front door."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.builder import Groups, Mixture, Module, Regression, assemble, two_stage
from psychobayes.builder.modules.anchor import CalibrationAnchor
from psychobayes.data import Responses, Sample, as_responses
from psychobayes.errors import ModelError, doubt
from psychobayes.evaluation.dif import check_comparable
from psychobayes.evaluation.predictive.checks import PILOTS, predictive_checks
from psychobayes.inference.block_table import scheme_table
from psychobayes.inference.booklet_connectivity import check_connected
from psychobayes.inference.convergence_report import Run, Verdict
from psychobayes.inference.density import Posterior
from psychobayes.inference.gibbs import Proposal, sample_by_sweeps, scheme_for
from psychobayes.inference.hmc.hmc_runner import sample
from psychobayes.inference.identification import check_identified
from psychobayes.inference.initial_values import check_model, starting_values
from psychobayes.inference.sampler_selection import (
    chosen_sampler,
    hamiltonian_scheme,
    need_marginal,
    posterior_for,
)
from psychobayes.inference.settings import HAMILTONIAN, SAMPLERS, Settings
from psychobayes.inference.two_step import second_step
from psychobayes.inference.weighting.adjustment import adjust_run
from psychobayes.likelihood import obstacle
from psychobayes.prediction.scoring import Scorer
from psychobayes.prediction.simulation import Simulation, needed_columns, simulate
from psychobayes.prediction.simulation.parameters import draw_parameters
from psychobayes.pymc_backend import trace_import
from psychobayes.results import tables
from psychobayes.results.estimate import Estimate
from psychobayes.results.fit import Fit
from psychobayes.results.ppmc import Ppmc
from psychobayes.spec import Description, Layout, Prior, display
from psychobayes.spec.added_terms import AddedTerms
from psychobayes.workflows.comparisons import Comparison, compare_classes, compare_samplers
from psychobayes.workflows.invariance import Dif, invariance

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


class Model:
    """Latent variables with a distribution, and responses that are independent given them.

    The likelihood of a person is p(y) = integral of prod_j P(y_j | theta) p(theta) d theta.

    Parameters
    ----------
    data
        A DataFrame with one row a person, a `Responses`, or None for a model that only simulates.
    *modules
        Such as `IRT` and `Fix`, in any order.
    priors
        A `Prior` by whole or partial parameter name. The most specific name wins.

    Examples
    --------
    >>> import psychobayes as pb
    >>> data = pb.datasets.load("lsat7")
    >>> model = pb.Model(data, pb.IRT("ability", data.columns, family="2pl"))
    >>> round(model.optimize("ml").log_likelihood, 2)
    -2658.81
    """

    def __init__(
        self,
        data: pd.DataFrame | Responses | None,
        *modules: Module,
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        self._modules, self._priors = modules, {} if priors is None else copy.copy(priors)
        self._build(None if data is None else as_responses(data), None)

    @property
    def parameters(self) -> pd.DataFrame:
        """One row a parameter: whether it is free, fixed, equal or derived, and its prior."""
        return display.parameter_table(self._description)

    def with_data(self, data: pd.DataFrame | Responses) -> Model:
        """The same modules, categories, groups and priors, on other persons.

        Default priors of continuous variables follow the units of the new data.
        """
        other = copy.copy(self)
        responses = as_responses(data, self._description.reading)
        if responses is not data and self._responses:
            responses.equivalent = self._responses.equivalent
        other._build(responses, self._description)
        return other

    def with_classes(self, classes: int) -> Model:
        """The same model, with another number of latent classes."""
        if not self._description.class_labels:
            raise ModelError("This model has no LatentClass or Mixture whose classes could change.")
        return self._with(
            m.with_classes(classes) if isinstance(m, Mixture) else m for m in self._modules
        )

    def compare_classes(self, counts: Iterable[int], **options: Any) -> Comparison:
        """Fit the model with each number of classes, and tabulate them. ``options`` go to `fit`.

        AIC and BIC (Schwarz 1978) use the maximum likelihood; lower is better. A number of classes
        that the data do not identify has a row that says so.

        >>> import psychobayes as pb
        >>> data = pb.datasets.load("cheating").drop(columns="GPA")
        >>> model = pb.Model(data, pb.LatentClass("type", data.columns, classes=2))
        >>> comparison = model.compare_classes([1, 2], seed=1, progress=False)
        >>> int(comparison.table["bic"].idxmin())
        2
        """
        persons = int(self._data.counts @ ~self._description.dropped(self._data))
        return compare_classes(self, counts, persons, options)

    @property
    def ties(self) -> list[list[str]]:
        """The sets of attribute profiles that no item tells apart, one digit an attribute."""
        return (
            [list(own) for own in self._description.classes.ties]
            if self._description.classes
            else []
        )

    def simulate(
        self,
        n: int | None = None,
        parameters: Any = None,
        latents: Any = None,
        covariates: pd.DataFrame | None = None,
        seed: Any = None,
    ) -> Simulation:
        """Simulate ``n`` persons. Returns ``.data``, ``.latents`` and ``.parameters``.

        ``parameters`` gives values by whole or partial name, in either form, and ``latents``
        gives each person's traits. Whatever is not given is drawn from the prior.
        ``covariates`` holds the columns of predictors, groups and clusters; by default, the data's.

        >>> import psychobayes as pb
        >>> model = pb.Model(None, pb.IRT("ability", ["a", "b", "c"]))
        >>> known = {"discrimination": 1.2, "difficulty": [-1, 0, 1]}
        >>> model.simulate(500, known, seed=1).data.shape
        (500, 3)
        """
        # Given values are on the user's scale, not on the working one.
        given = parameters is not None and self._layout.working
        layout = (self._variant(restate=False) if given else self)._layout
        persons = self._responses if covariates is None else as_responses(covariates)
        if covariates is None and not needed_columns(layout.description):
            persons = None
        return simulate(layout, self._families, n, parameters, latents, persons, seed)

    def fit(
        self,
        sampler: str = "auto",
        draws: int | None = None,
        warmup: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        seed: Any = None,
        progress: bool = True,
        *,
        starts: Any = None,
        keep: str | Sequence[str] = (),
        thin: int | None = None,
        proposal_scale: float | Mapping[str, float] | None = None,
        proposal: Proposal | None = None,
        client: Any = None,
    ) -> Fit:
        """Sample the posterior. An interrupt keeps the draws so far.

        Parameters
        ----------
        sampler
            ``"auto"`` uses split HMC (Casas, Sanz-Serna & Shaw 2022) where the posterior is close
            to normal, and NUTS otherwise. ``"nuts"`` always uses NUTS. They sum the persons out,
            as does ``"metropolis"``; ``"gibbs"`` and ``"metropolis-within-gibbs"`` sample them.
            ``"joint"`` samples standardized persons with the parameters, which the first two do
            where no grid is possible or as fast. ``"blocked"`` sums out one trait at a time.
            `scheme` says what each would do.
        draws
            For each chain. By default 1,000, doubled until convergence, up to 8,000. Gibbs and
            Metropolis chains then go on, and are thinned.
        warmup
            For each chain. By default 100 to 300 for split HMC, 300 for NUTS, 2,000 for
            ``"metropolis"`` and 500 for the others.
        cores
            Processes to use; by default one for each chain, if there are enough.
        seed
            The same seed gives the same draws, on any number of cores.
        starts
            Starting values by whole or partial name; or a list of such dicts, one a chain.
        keep
            ``"warmup"``, ``"persons"`` or both, to have those draws in `Fit.idata` too.
        thin
            Keep one sweep in this many.
        proposal_scale
            The SD of the random walks, or a dict of them by block. Those then do not adapt.
        proposal
            A `Proposal` of your own, for ``"metropolis"``.
        client
            A Dask client, on whose cluster the chains then run.
        """
        keep = [keep] if isinstance(keep, str) else keep
        basics = draws, warmup, chains, cores, seed, progress
        settings = Settings(
            self._sampler(sampler), *basics, starts, keep, thin, proposal_scale, proposal, client
        )
        posterior, start = self._posterior(sampler=settings.sampler)
        if not self._layout.free:  # an item bank of known values
            return Fit(
                self._layout,
                self._families,
                self._sample,
                Run(np.empty((1, 1, 0)), {}, "no sampler"),
            )
        if self._later:
            if settings.keep:
                raise ModelError("keep= does not apply to a two-step model. Use distal='joint'.")
            first = self._with(module for module in self._modules if module not in self._later)
            run = first._sampled(*first._posterior(), settings)[0]
            run = second_step(posterior, start, first._layout, run, seed, progress)
            return self._finish(posterior, run, Verdict.of(self._layout, run))
        return self._finish(posterior, *self._sampled(posterior, start, settings))

    def scheme(self, sampler: str = "gibbs") -> pd.DataFrame:
        """One row for each block that a sampler updates in turn: how, and why.

        >>> import psychobayes as pb
        >>> data = pb.datasets.load("lsat7")
        >>> model = pb.Model(data, pb.IRT("ability", data.columns, link="probit"))
        >>> model.scheme("gibbs").loc["latent responses", "update"]
        'truncated normal draw'
        """
        settings = Settings(sampler := self._sampler(sampler))
        posterior, start = self._posterior(sampler=sampler)
        if sampler not in HAMILTONIAN:
            return scheme_table(scheme_for(posterior, self._families, start, settings).blocks)
        return scheme_table(hamiltonian_scheme(posterior, sampler))

    def compare_samplers(self, samplers: Iterable[str] | None = None, **options: Any) -> Comparison:
        """Fit the model by each sampler, and tabulate speed and agreement. ``options`` go to `fit`.

        ``largest_gap`` is the largest difference of a posterior mean from the first sampler's, in
        Monte Carlo standard errors. A sampler that does not apply has a row that says why.
        """
        usual = (name for name in SAMPLERS if name not in ("joint", "blocked"))
        return compare_samplers(self, usual if samplers is None else samplers, options)

    def invariance(self, column: Hashable, **options: Any) -> Comparison:
        """Fit the invariance sequence across the groups of a column. ``options`` go to `fit`.

        It runs from configural to strict, as far as the indicators allow (Meredith 1993). Each
        row has the criteria, and its difference in LOO from the row before, with an SE.

        >>> import psychobayes as pb
        >>> data = pb.datasets.load("holzinger_swineford")
        >>> model = pb.Model(data, pb.Syntax("f =~ x4 + x5 + x6"))
        >>> model.invariance("school", seed=1, progress=False, cores=1).table.index.tolist()
        ['configural', 'metric', 'scalar', 'strict']
        """
        return invariance(self._description, lambda level: self._grouped(column, level), options)

    def dif(self, column: Hashable, **options: Any) -> Dif:
        """Which items work differently in the groups of a column, with no anchors given.

        Each group is calibrated apart. The scales are linked by the largest set of items that
        agree, which assumes that most have no DIF (Halpin 2024). ``options`` go to `fit`.
        """
        check_comparable(self._description)
        shared = sorted({row.kind for row in self._description} & {"guessing", "slip"})
        return Dif(self._grouped(column, shared or "configural").fit(**options))

    def prior_ppmc(self, checks: Any = None, draws: int = 200, seed: Any = 0) -> Ppmc:
        """`Fit.ppmc` with parameters from the prior: could the model have given these data?"""
        rng = np.random.default_rng(seed)
        values = [draw_parameters(self._layout, None, rng) for _ in range(draws + PILOTS)]
        scorer = Scorer(self._layout, self._families, np.array([values]), self._data)
        return Ppmc(predictive_checks(scorer, checks, draws, "prior", rng), "prior")

    def optimize(self, method: str = "ml", staged: bool = False) -> Estimate:
        """Marginal maximum likelihood (Bock & Aitkin 1981), or the posterior mode (``"map"``).

        ``staged`` calibrates the items without the traits' regressions, and then fits those with
        the items as known (Mislevy, Johnson & Muraki 1992).
        """
        if method not in ("ml", "map"):
            raise ModelError(f"There is no method {method!r}. Use 'ml' or 'map'.")
        if not self._layout.free:
            raise ModelError(
                "Every parameter is fixed, so there is nothing to estimate. Use fit()."
            )
        self._refuse_two_steps()
        need_marginal(self._layout, "optimize()")
        if staged:
            modules, priors = two_stage.calibration_stage(
                self._description, self._modules, self._priors
            )
            calibration = self._with(modules, priors).optimize(method)
            items = CalibrationAnchor(calibration, self._description.items)
            priors = two_stage.regression_priors(self._priors)
            return self._with([*self._modules, items], priors).optimize(method)
        # A hierarchy has no useful mode, so the slopes keep their plain default prior.
        plain = self._variant(pool=False)
        if any(row.kind == "deviation" for row in plain._layout.free):
            raise ModelError("optimize() cannot integrate over random item effects. Use fit().")
        if method == "map" and any(row.prior and row.prior.parents for row in plain._layout.free):
            raise ModelError("A hierarchical prior has no mode: it peaks at an SD of 0. Use fit().")
        objective, start = plain._posterior(prior=method == "map", jacobian=False)
        return Estimate(objective, self._families, start, method)

    def to_pymc(self, latents: str = "auto") -> pm.Model:
        """A plain PyMC model to sample or extend; `attach` turns its draws into a `Fit`.

        ``"marginal"``, the default up to 3 traits, sums the persons out in one fused Op.
        ``"sampled"`` keeps each trait as a variable, with the responses observed.
        """
        from psychobayes.pymc_backend import export

        if latents not in ("auto", "marginal", "sampled"):
            raise ModelError(f"latents= is 'auto', 'marginal' or 'sampled', not {latents!r}.")
        self._refuse_two_steps()
        if latents == "marginal":
            need_marginal(self._layout, "The marginal form")
        if latents == "sampled" or not self._marginal:
            start = starting_values(self._layout, self._families, self._data)
            exported = export.sampled_model(self._layout, self._families, self._data, start)
        else:
            posterior, start = self._posterior()
            grid = trace_import.settled_grid(posterior, start)
            exported = export.marginal_model(self._layout, self._families, grid, start)
        return export.register_term_record(exported)

    def attach(self, idata: xr.DataTree, added_terms: bool = True) -> Fit:
        """Make a fit from what ``pm.sample`` returned for `to_pymc`, and judge its convergence.

        The trace records the observed variables and potentials that you added. If they depend on
        latent variables, then scores, plausible values and classes come from the trace's draws of
        p(theta | y, added terms). A call that cannot account for added terms raises `ModelError`.

        A trace without that record, as from ``nutpie.sample`` or a copy of the PyMC model, is
        assumed to have added terms. ``added_terms=False`` declares that it has none.

        >>> with model.to_pymc("sampled") as graph:  # doctest: +SKIP
        ...     pm.Poisson("hints", pm.math.exp(-graph["ability"]), observed=hints)
        ...     scores = model.attach(pm.sample(chains=4)).scores()
        """
        sampled = bool(set(self._description.traits) & set(getattr(idata, "posterior", ())))
        posterior, start = self._posterior(sampler=self._sampler("auto") if sampled else "")
        run = Run(*tables.from_tree(self._layout, idata), sampler="PyMC")
        terms = trace_import.read_added_terms(self._description, idata)
        if not added_terms and terms.names:
            raise ModelError(
                f"attach() got added_terms=False, but the trace has {terms}. Leave out "
                "added_terms=, and use fit.drop_added_terms() to ignore them."
            )
        if not added_terms and terms.unknown:
            terms = AddedTerms()
        if terms and self._data.weighted:
            raise ModelError(
                f"attach() adjusts the draws for the sampling weights, and cannot account for "
                f"{terms}. Express them with modules or priors=, or fit without weights=."
            )
        tree = trace_import.adopt(posterior, start, run, idata, terms)
        return self._finish(posterior, run, Verdict.of(self._layout, run), tree)

    def __repr__(self) -> str:
        return display.as_text(self._title(), self._description)

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), self._description)

    def _title(self) -> str:
        return display.title(self._description, self._sample, len(self._layout.free))

    @property
    def _data(self) -> Sample:
        if self._sample is None:
            raise ModelError("This model has no data. Use model.with_data(frame) first.")
        return self._sample

    @property
    def _later(self) -> list[Module]:
        return [m for m in self._modules if isinstance(m, Regression) and m.distal == "two-step"]

    def _refuse_two_steps(self) -> None:
        if self._later:
            raise ModelError("A two-step model has no joint density. Use fit(), or distal='joint'.")

    @property
    def _marginal(self) -> bool:
        return obstacle(self._description) is None

    def _sampler(self, name: str) -> str:
        return chosen_sampler(self._layout, self._families, self._data, name)

    def _sampled(
        self, posterior: Posterior, start: Array, settings: Settings
    ) -> tuple[Run, Verdict]:
        if settings.sampler in HAMILTONIAN:
            return sample(posterior, start, settings)
        return sample_by_sweeps(posterior, self._families, start, settings)

    def _build(self, responses: Responses | None, earlier: Description | None) -> None:
        draft = assemble(responses, self._modules, self._priors, earlier)
        self._responses, self._families = responses, draft.families
        self._description, self._layout = draft.description, Layout(draft.description)
        self._sample = None if responses is None else self._description.encode(responses)
        start = starting_values(self._layout, self._families, None)
        check_model(self._layout, self._families, self._sample, start)
        if responses and self._description.traits and not responses.equivalent:
            check_connected(self._layout, self._data, start)

    def _with(self, modules: Iterable[Module], priors: Mapping[str, Prior] | None = None) -> Model:
        other = copy.copy(self)
        other._modules, other._priors = tuple(modules), self._priors if priors is None else priors
        other._build(self._responses, self._description)
        return other

    def _grouped(self, column: Hashable, equal: str | list[str]) -> Model:
        if self._description.grouping is not None:
            raise ModelError("This call adds the groups itself. Build the model without pb.Groups.")
        data = self._data and self._responses
        return Model(data, *self._modules, Groups(column, equal), priors=self._priors)

    def _variant(self, **switches: bool) -> Model:
        other = copy.copy(self)
        draft = assemble(
            self._responses, self._modules, self._priors, self._description, **switches
        )
        other._description, other._layout = draft.description, Layout(draft.description)
        return other

    def _posterior(
        self, prior: bool = True, jacobian: bool = True, sampler: str = ""
    ) -> tuple[Posterior, Array]:
        layout, families, sample = self._layout, self._families, self._data
        posterior, start = posterior_for(layout, families, sample, sampler, prior, jacobian)
        if not prior and any(row.own_prior for row in layout.free):
            check_identified(layout, families, sample, start, priors=False)
        return posterior, start

    def _finish(
        self, posterior: Posterior, run: Run, verdict: Verdict, tree: xr.DataTree | None = None
    ) -> Fit:
        if posterior.sample.weighted and not (tree and trace_import.is_ours(tree)):
            adjust_run(posterior, run)
            verdict = Verdict.of(self._layout, run)
        if not verdict.converged:
            doubt(f"The fit has not converged: {'; '.join(verdict.reasons)}.", stacklevel=3)
        if tree is not None:
            ours = tables.as_tree(self._layout, self._layout.complete(run.free), {})
            tree["posterior"].attrs["made_by"] = "psychobayes"
            tree["posterior"].update(ours["posterior"].data_vars)
        return Fit(self._layout, self._families, self._sample, run, verdict, tree)
