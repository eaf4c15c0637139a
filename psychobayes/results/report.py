"""A fit as one HTML page, with no script and nothing to fetch."""

import base64
import html
import io
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import pandas as pd

from psychobayes.errors import DataError, ModelError
from psychobayes.results.plots import Plots
from psychobayes.results.ppmc import Ppmc
from psychobayes.results.storage import replacing
from psychobayes.spec import Layout, display
from psychobayes.spec.p_values import format_p_columns

_MOST_PANELS = 100
_REPLICATE_COUNT = 200
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em;
  color: #222; background: #fff }
h2 { border-bottom: 1px solid #ccc; margin-top: 2em } h3 { font-size: 1em; margin-bottom: 0.3em }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f5f5f5; padding: 0.8em }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 2px 10px; text-align: right; border-bottom: 1px solid #eee }
tbody th { text-align: left }
thead th { position: sticky; top: 0; background: #fff } .table { max-height: 36em; overflow: auto }
img { max-width: 100% } nav a { margin-right: 1em } .warning { background: #fde8e8; padding: 0.8em }
"""


class ReportableFit(Protocol):
    """The members of `Fit` that the report uses."""

    _layout: Layout

    @property
    def converged(self) -> bool: ...

    @property
    def parameters(self) -> pd.DataFrame: ...

    @property
    def plot(self) -> Plots: ...

    def classification(self) -> pd.DataFrame: ...

    def criteria(self) -> pd.DataFrame: ...

    def diagnostics(self) -> pd.DataFrame: ...

    def fit_indices(self) -> pd.DataFrame: ...

    def item_table(self) -> pd.DataFrame: ...

    def ppmc(self, *, draws: int) -> Ppmc: ...

    def reliability(self) -> pd.DataFrame: ...

    def shares(self) -> pd.DataFrame: ...

    def summary(self, *, standardized: bool = ...) -> pd.DataFrame: ...


def write_report(fit: ReportableFit, path: str | os.PathLike[str], title: str) -> None:
    with replacing(path) as draft:
        sections = {heading: _section(parts) for heading, parts in _contents(fit).items()}
        sections = {heading: body for heading, body in sections.items() if body}
        warning = (
            ""
            if fit.converged
            else "<p class='warning'>This fit has not converged. Do not rely on its numbers.</p>"
        )
        links = "".join(f"<a href='#part{n}'>{heading}</a>" for n, heading in enumerate(sections))
        body = "".join(
            f"<h2 id='part{n}'>{heading}</h2>{own}"
            for n, (heading, own) in enumerate(sections.items())
        )
        draft.write_text(
            "<!DOCTYPE html><html lang='en'><head><meta charset='utf-8'>"
            "<meta name='viewport' content='width=device-width'><meta http-equiv="
            "'Content-Security-Policy' content=\"default-src 'none'; img-src data:; "
            f"style-src 'unsafe-inline'\"><title>{html.escape(title)}</title>"
            f"<style>{_STYLE}</style></head><body><h1>{html.escape(title)}</h1>{warning}"
            f"<nav>{links}</nav>{body}</body></html>",
            encoding="utf-8",
        )


def _contents(fit: ReportableFit) -> dict[str, dict[str, Callable[[], Any]]]:
    description = fit._layout.description
    plot = fit.plot
    ppmc = cache(partial(fit.ppmc, draws=_REPLICATE_COUNT))
    items, few = list(description.items)[:_MOST_PANELS] or None, len(description.items) <= 30

    def checks() -> pd.DataFrame:
        table = format_p_columns(ppmc().table, _REPLICATE_COUNT)
        return table.assign(worst=table.worst.mask(table.index == "person_fit", ""))

    return {
        "Model": {
            "": lambda: display.as_text("", description).strip(),
            "Parameters and priors": lambda: fit.parameters,
            "Path diagram": lambda: plot.paths() if few else None,
        },
        "Convergence": {
            "": lambda: repr(fit),
            "Checks": fit.diagnostics,
            "The slowest chains": plot.traces,
        },
        "Estimates": {
            "Parameters": fit.summary,
            "Standardized": lambda: fit.summary(standardized=True),
            "Loadings": plot.loadings,
            "Shares": fit.shares,
            "Profiles": plot.profiles,
            "Information": plot.information,
            "Wright map": plot.wright,
        },
        "Checks": {
            "Posterior predictive checks": checks,
            "Realized against replicated": lambda: ppmc().plot(),
            "Items, observed and fitted": lambda: plot.item_fit(items),
            "Pairs": plot.pairs,
            "Fit indices": fit.fit_indices,
            "Criteria": fit.criteria,
        },
        "Measurement": {
            "Reliability": fit.reliability,
            "Classification": fit.classification,
            "Items": fit.item_table,
        },
    }


def _section(parts: dict[str, Callable[[], Any]]) -> str:
    """Leaves out what the model refuses, and so does not have."""
    found = []
    for heading, make in parts.items():
        try:
            content = make()
        except ModelError, DataError:
            continue
        if content is not None:
            found.append(f"<h3>{heading}</h3>" * bool(heading) + _as_html(content, heading))
    return "".join(found)


def _as_html(content: Any, heading: str) -> str:
    from matplotlib import pyplot

    if isinstance(content, str):
        return f"<pre>{html.escape(content)}</pre>"
    if isinstance(content, pd.DataFrame):
        with pd.option_context("display.max_colwidth", None):
            table = (
                content.astype(object)
                .where(content.notna(), "")
                .to_html(float_format="{:.3f}".format, escape=True, border=0)
            )
        return f"<div class='table'>{table}</div>"
    content.savefig(picture := io.BytesIO(), format="png", dpi=90)
    pyplot.close(content)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f"<img alt='{heading}' src='data:image/png;base64,{encoded}'>"
