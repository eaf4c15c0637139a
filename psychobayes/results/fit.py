"""`Fit`: a sampled model, and all that follows from its draws."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from psychobayes._util.arrays import Array
from psychobayes.data import Sample
from psychobayes.errors import ModelError, listing
from psychobayes.evaluation import conversion, standardization
from psychobayes.inference import convergence
from psychobayes.inference.block_table import scheme_table
from psychobayes.inference.convergence_report import Run, Verdict
from psychobayes.prediction.scoring import Classifier
from psychobayes.prediction.scoring.reporting_scale import describe_item_bank
from psychobayes.prediction.scoring.trace import TraceScorer
from psychobayes.pymc_backend.trace_import import read_added_terms
from psychobayes.results import storage, tables
from psychobayes.results.evaluation_methods import Appraisal
from psychobayes.results.plots import Plots
from psychobayes.results.report import write_report
from psychobayes.spec import Layout, display
from psychobayes.spec.added_terms import RECORD_ATTRIBUTE, AddedTerms
from psychobayes.spec.families import Families, Family

if TYPE_CHECKING:
    import xarray as xr


class Fit(Appraisal):
    """Draws from a posterior. `Model.fit`, `Model.attach` and `load` make one.

    >>> import psychobayes as pb
    >>> data = pb.datasets.load("lsat7")
    >>> fit = pb.Model(data, pb.IRT("ability", data.columns)).fit(seed=1, progress=False)
    >>> fit.converged, fit.scores().columns.tolist()
    (True, ['ability', 'ability_sd'])
    """

    def __init__(
        self,
        layout: Layout,
        families: Families,
        sample: Sample | None,
        run: Run,
        verdict: Verdict | None = None,
        tree: xr.DataTree | None = None,
    ) -> None:
        super().__init__(layout, families, sample, layout.complete(run.free))
        self._run, self._tree = run, tree
        if verdict is not None:
            self._verdict = verdict
        if tree is not None:
            terms = read_added_terms(layout.description, tree)
            if terms.depend_on_latents:
                self._scorer = TraceScorer(self._scorer, terms, tree["posterior"].to_dataset())
            else:
                self._scorer.added_terms = terms

    @cached_property
    def _verdict(self) -> Verdict:
        return Verdict.of(self._layout, self._run)

    @property
    def idata(self) -> xr.DataTree:
        """The draws and the sampler's statistics, for any ArviZ function."""
        if self._tree is None:
            layout, run = self._layout, self._run
            self._tree = tree = tables.as_tree(layout, self._values, run.stats)
            if run.warmup is not None:
                warmup = layout.complete(run.warmup)
                tree["warmup_posterior"] = tables.as_dataset(layout, warmup, layout.kinds)
            if run.persons and self._sample is not None:
                tree["posterior"] = tables.with_persons(
                    tree["posterior"], run.persons, self._sample
                )
        return self._tree

    @property
    def sampler(self) -> str:
        return self._run.sampler

    @property
    def converged(self) -> bool:
        """R-hat is below 1.01, bulk and tail ESS reach 400, and no transition diverged."""
        return self._verdict.converged

    @property
    def plot(self) -> Plots:
        names = [self._verdict.names[n] for n in np.argsort(np.nan_to_num(self._verdict.mixing[0]))]
        shown = [name for name in names if name in self._layout.slots and self._layout.varies(name)]
        tree = self._tree if self._run.warmup is None else self.idata
        return Plots(self._scorer, shown[:6], tree and tree.children.get("warmup_posterior"))

    def acceptance(self) -> pd.DataFrame:
        """Each block of the sampler with its update, and the share of proposals that it accepted.

        The shares are after the warm-up: overall, and in the lowest and the highest chain.
        """
        stats = self._run.stats
        blocks = self._run.scheme or [
            {"block": name, "update": self.sampler, "stat": name}
            for name in self._run.stats
            if "accept" in name
        ]
        rates = np.array([stats[block["stat"]].mean(axis=1) for block in blocks], ndmin=2)
        if not rates.size:
            raise ModelError("This fit has no acceptance rates.")
        columns = {"rate": rates.mean(axis=1), "lowest": rates.min(1), "highest": rates.max(1)}
        return scheme_table(blocks).drop(columns="why").assign(**columns)

    def diagnostics(self, psrf: bool = False) -> pd.DataFrame:
        """The checks behind `converged`: each one's worst value, its limit, and where it is.

        ``psrf`` adds the largest classic factor of Gelman & Rubin (1992), which is not judged.
        """
        checks = self._verdict.checks()
        checks += [("run", float("nan"), fault, "", False) for fault in self._run.faults]
        if psrf and self._layout.free:
            factors = convergence.psrf(self._run.free)
            worst, where = factors.max(), self._verdict.names[factors.argmax()]
            checks.append(("psrf", worst, "< 1.1", where, worst < 1.1))
        columns = ["check", "value", "needs", "parameter", "passed"]
        return pd.DataFrame(checks, columns=columns).set_index("check")

    def summary(
        self, kind: str | list[str] | None = None, standardized: bool = False, psrf: bool = False
    ) -> pd.DataFrame:
        """One row for each parameter that is not fixed, or for those that ``kind`` names.

        ``lower`` and ``upper`` bound the central 95%. A difficulty whose slope changes sign among
        the draws has no mean or SD, so those columns then describe its central 95% of draws.
        ``standardized`` rescales each draw so that all variances are 1. Discrete items then have
        the loadings and thresholds of their latent responses, as in `converted`.
        ``psrf`` adds the classic potential scale reduction factor.
        """
        if standardized:
            return tables.summarize_named(self._standardized(self._values, kind), psrf)
        rows = tables.select(self._layout, kind)
        return tables.summarize(self._layout, self._values, self._verdict, rows, psrf)

    def draws(
        self, kind: str | list[str] | None = None, standardized: bool = False
    ) -> pd.DataFrame:
        """One row a draw, indexed by chain and draw, and one column a parameter."""
        if standardized:
            named = self._standardized(self._values, kind)
        else:
            slots, rows = self._layout.slots, tables.select(self._layout, kind)
            named = {row.name: self._values[..., slots[row.name]] for row in rows}
        index = pd.MultiIndex.from_product(
            map(range, self._values.shape[:2]), names=["chain", "draw"]
        )
        return pd.DataFrame({name: draws.ravel() for name, draws in named.items()}, index=index)

    def converted(self) -> pd.DataFrame:
        """The items in the other tradition's parameters, converted draw by draw.

        IRT items get loading = discrimination / D and threshold = loading * difficulty, and
        ordinal indicators the reverse (Takane & de Leeuw 1987). D is 1 for the probit link, which
        is exact. For the logit link it is 1.702, an approximation within 0.01 in probability.
        """
        return tables.summarize_named(conversion.converted(self._layout, self._values))

    def r_squared(self) -> pd.DataFrame:
        """The share of each explained variable's variance that its paths account for."""
        return tables.summarize_named(standardization.r_squared(self._layout, self._values))

    def intraclass(self) -> pd.DataFrame:
        """between / (between + within), of each variance that the covariates leave."""
        return tables.summarize_named(standardization.intraclass(self._layout, self._values))

    def shares(self, by: str | None = None) -> pd.DataFrame:
        """The population's share by class, by attribute, or with ``by="profile"`` by profile.

        With predictors of membership, the shares are averaged over the fitted persons. Where the
        items cannot decide an attribute, the rows give the least and the most that it can be.
        """
        return tables.summarize_named(Classifier(self._scorer).shares(self._values, by))

    def modes(self) -> pd.DataFrame:
        """The distinct modes that the search before sampling found, apart from relabelling.

        ``log_density`` is relative to the first's, ``mass`` is a rough share of the posterior by
        Laplace's approximation, and ``starts`` counts the starts that led there.
        """
        index = pd.RangeIndex(1, len(self._run.modes) + 1, name="mode")
        return pd.DataFrame(self._run.modes, index, ["log_density", "mass", "starts"])

    def drop_added_terms(self) -> Fit:
        """A fit with the same parameter draws, whose methods ignore the terms added in PyMC.

        Its scores, checks and criteria use the responses alone: for a new person, whose added
        data are unobserved, p(theta | y) is averaged over the extended model's parameter draws.

        >>> model.attach(idata).drop_added_terms().scores(new_persons)  # doctest: +SKIP
        """
        tree = self.idata.copy()
        tree["posterior"].attrs[RECORD_ATTRIBUTE] = AddedTerms().to_json()
        notes = list(self._run.notes)
        if terms := self._scorer.added_terms:
            notes.append(f"Scores and checks ignore {terms}.")
        run = replace(self._run, notes=notes)
        return Fit(self._layout, self._scorer.families, self._sample, run, self._verdict, tree)

    def save(self, path: str | os.PathLike[str], persons: bool = True) -> None:
        """Write one netCDF file, whole or not at all.

        With ``persons=False`` it holds only the model and the draws of its parameters: an item
        bank that scores new persons, with no responses, ids or weights, and no statistic of a
        group of fewer than 10 persons.
        """
        run = self._run
        layout = self._layout
        values = self._values
        notes: list[str] = []
        if not persons:
            layout, values, notes = storage.suppress_small_groups(layout, values, self._sample)
        description = layout.description
        # The moments of all persons would reveal a suppressed group by subtraction.
        if not persons and not notes:
            references = describe_item_bank(self._scorer).references
            description = replace(description, references=references)
        tree = self.idata if persons else tables.as_tree(layout, values, run.stats)
        tree = tree.copy()
        if terms := self._scorer.added_terms:
            tree["posterior"].attrs[RECORD_ATTRIBUTE] = terms.to_json()
        if layout.working:
            tree["working"] = tables.as_dataset(layout, values, layout.working)
        run = replace(run, notes=[*run.notes, *notes])
        storage.write(path, tree, description, self._sample if persons else None, run)

    def report(self, path: str | os.PathLike[str], title: str = "Model report") -> None:
        """Write one self-contained HTML page: the model, convergence, estimates, checks and plots.

        It holds no person's id, answers or score.
        """
        write_report(self, path, title)

    def _turned(self, turn: Callable[[Array], Array]) -> Fit:
        run = replace(self._run, free=turn(self._run.free))
        return Fit(self._layout, self._scorer.families, self._sample, run, self._verdict)

    def __repr__(self) -> str:
        chains, draws, _ = self._values.shape
        verdict = (
            "converged" if self.converged else "NOT converged: " + "; ".join(self._verdict.reasons)
        )
        rows = self._layout.reported
        ratios = [
            r.name for r, u in zip(rows, tables.unstable(self._layout, self._values, rows)) if u
        ]
        lines = [
            f"Fit by {self.sampler}, {chains} chains of {draws:,} draws: {verdict}",
            *self._run.notes,
        ]
        if terms := self._scorer.added_terms:
            lines.append(f"The posterior includes {terms}. Signs and class labels are as sampled.")
        if ratios:
            lines.append(
                f"With a divisor near 0, read {listing(ratios, 4)} by median and interval."
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.3f}".format, max_rows=400, escape=True)
        return display.html_page(repr(self), "Summary", table)


def load(path: str | os.PathLike[str], families: Iterable[Family | type[Family]] = ()) -> Fit:
    """Open a file from `Fit.save`. It holds no code, so pass your own ``families`` to score."""
    tree, description, sample, record = storage.read(path)
    layout = Layout(description)
    own = [family() if isinstance(family, type) else family for family in families]
    run = Run(*tables.from_tree(layout, tree), **record)
    return Fit(
        layout,
        {family.name: family for family in own},
        sample,
        run,
        tree=tree.drop_nodes("working", errors="ignore"),
    )
