"""A description as text, as HTML and as a table."""

import html
import math
import re
from collections import defaultdict

import pandas as pd

from psychobayes.data import Sample
from psychobayes.errors import listing
from psychobayes.spec.expressions import spell
from psychobayes.spec.model_spec import Description
from psychobayes.spec.parameters import CORRELATIONS, PATHS, Parameter


def parameter_table(description: Description) -> pd.DataFrame:
    """One row a parameter, with its status and the prior in force."""
    ordered = _ordered(description)
    records = {}
    for row in (row for row in description if not row.hidden):
        working = description.get_sampled_form(row.name)
        status = _status(row)
        if working is not row and row.value is None:
            status = "derived" if working.derived else "free"
        records[row.name] = {
            "kind": row.kind,
            "status": status,
            "value": math.nan if row.value is None else row.value,
            "prior": _prior(working, ordered),
            "equals": _equals(working if status == "derived" else row, status),
        }
    return pd.DataFrame.from_dict(records, orient="index").rename_axis("parameter")


def sections(description: Description) -> dict[str, list[str]]:
    """The lines of the printed model, by heading."""
    modules = defaultdict(list)
    for item in description.items.values():
        nodes = " + ".join(n for n in item.nodes if n not in description.noise) or item.latent
        modules[nodes, item.family, item.link].append(item.name)
    measurement, said = [], set()
    for (latent, family, link), items in modules.items():
        measurement.append(
            f"{latent}: {family}, {f'{link} link, ' * bool(link)}on {listing(items)}"
        )
        equation = description.equations[f"{family} {link}"]
        measurement += ["  " + equation] * (equation not in said)
        said.add(equation)
    if any(item.weights for item in description.items.values()):
        measurement.append("An item of several variables has one term for each.")
    ordered, priors = _ordered(description), defaultdict(list)
    remainders = {c.names[0] for c in description.closures if description[c.names[0]].prior}
    for row in description:
        if row.free or row.name in remainders:
            priors[row.role, _prior(row, ordered) or str(row.prior)].append(row.name.lstrip("_"))
    constraints = [
        f"{row.name} = {row.equal_to or format(row.value, 'g')}"
        for row in description
        if row.constrained and not row.free and not row.derived
    ]
    constraints += [" < ".join(o.names) for o in description.orderings if not o.intrinsic]
    pairs = [
        " ~~ ".join(labels)
        for labels in dict.fromkeys(
            row.labels for row in description if row.kind in CORRELATIONS and row.value != 0
        )
    ]
    found = {
        "Measurement": measurement,
        "Equations": _capped(_equations(description), 40),
        "Covariances": _capped([", ".join(pairs[n : n + 4]) for n in range(0, len(pairs), 4)]),
        "Classes": _classes(description),
        "Groups": _groups(description),
        "Clusters": [description.cluster] if description.cluster else [],
        "Scales": description.scales,
        "Constraints": _capped(constraints),
        "Priors": _capped(_prior_lines(priors)),
    }
    return {heading: lines for heading, lines in found.items() if lines}


def as_text(title: str, description: Description) -> str:
    blocks = ["\n  ".join([heading, *lines]) for heading, lines in sections(description).items()]
    return "\n".join([title, *blocks])


def as_html(title: str, description: Description) -> str:
    table = parameter_table(description).to_html(na_rep="", max_rows=400, escape=True)
    return html_page(as_text(title, description), "Parameter table", table)


def html_page(text: str, caption: str, table: str) -> str:
    """Escaped text above a table that folds away. Notebooks must not read $...$ as maths."""
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><pre>{html.escape(text)}</pre>'
        f"<details><summary>{caption}</summary>{table}</details></div>"
    )


def title(description: Description, sample: Sample | None, free: int) -> str:
    persons = "no data" if sample is None else f"{sample.counts.sum():,} persons"
    if sample is not None:
        dropped = sample.counts @ description.dropped(sample)
        persons += f" ({dropped:,} left out for a missing covariate)" * bool(dropped)
    counts = {"items": len(description.items), "variables": len(description.measures)}
    size = ", ".join(f"{count} {noun}" for noun, count in counts.items() if count)
    return f"Model with {persons}, {size} and {free} free parameters"


def html_table(table: pd.DataFrame, caption: str = "") -> str:
    """Escaped, and safe from being read as maths."""
    body = table.to_html(float_format="{:.3f}".format, na_rep="", escape=True, max_rows=600)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(caption)}</p>{body}</div>'


def _capped(lines: list[str], most: int = 20) -> list[str]:
    rest = [f"and {len(lines) - most} more: see model.parameters"] if len(lines) > most else []
    return lines[:most] + rest


def _equations(description: Description) -> list[str]:
    terms: dict[str, dict[str, None]] = defaultdict(dict)
    for row in description:
        if row.kind in PATHS and description.is_linear(row) and row.value != 0:
            factor = row.kind if row.value is None or row.group else f"{row.value:g}"
            terms[row.labels[0]][f"{factor} * {row.labels[1]}"] = None
    constants = {name: "mean" if name in description.latents else "intercept" for name in terms}
    lines = [f"{y} = {constants[y]} + {' + '.join(own)} + residual" for y, own in terms.items()]
    return lines + [f"{r.name} := {spell(r.expression)}" for r in description if r.expression]


def _classes(description: Description) -> list[str]:
    classes = description.classes
    if classes is None:
        return []
    if not classes.mixture:
        given = [f"given {listing(classes.predictors)}; its shares are at their means"]
        return [
            f"{classes.name}: {listing(classes.skills, 16)}",
            *classes.notes,
            *given * bool(classes.predictors),
        ]
    own = (r.role for r in description if r.free and len(description.across_classes(r)) > 1)
    count, sets = len(description.class_labels), classes.exchangeable
    kinds = ", ".join(dict.fromkeys(own)) or "nothing"
    return [
        f"{classes.name}: {count} classes, which differ in {kinds}",
        *[f"membership depends on {listing(classes.predictors)}"] * bool(classes.predictors),
        *[f"fitted in a second step: {listing(classes.later)}"] * bool(classes.later),
        *(f"classes {listing((k + 1 for k in s), 30)} are numbered by falling share" for s in sets),
        *["priors or constraints tell classes apart"]
        * (count > 1 and [*map(len, sets)] != [count]),
    ]


def _groups(description: Description) -> list[str]:
    if description.grouping is None:
        return []
    common = (None, *description.class_labels)
    shared = (row.role for row in description if row.free and row.group in common and row.labels)
    return [
        f"{description.grouping.column}: {listing(description.grouping.labels)}",
        f"equal: {', '.join(dict.fromkeys(shared)) or 'nothing'}",
    ]


def _prior_lines(priors: dict[tuple[str, str], list[str]]) -> list[str]:
    """One line a prior; or one a kind, where its priors follow the units of many variables."""
    lines: dict[str, str] = {}
    for (kind, prior), names in priors.items():
        many = sum(other == kind for other, _ in priors) > 3
        line = (
            f"{names[0]} ~ {prior}, and others in model.parameters"
            if many
            else f"{_who(kind, names)} ~ {prior}"
        )
        lines.setdefault(kind if many else line, line)
    return list(lines.values())


def _equals(row: Parameter, status: str) -> str:
    if status != "derived":
        return row.equal_to or ""
    return (
        spell(row.expression) if row.expression else re.sub(r"(?<![\w\[])_+", "", str(row.formula))
    )


def _who(kind: str, names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{kind} ({len(names)})"


def _ordered(description: Description) -> set[str]:
    return {description.source(n).name for order in description.orderings for n in order.names}


def _status(row: Parameter) -> str:
    if row.free:
        return "free"
    return "derived" if row.derived else "equal" if row.equal_to else "fixed"


def _prior(row: Parameter, ordered: set[str]) -> str:
    if not row.free or row.prior is None:
        return "sets the working scale" * (row.hidden and row.value is not None)
    truncated = " within ({:g}, {:g})".format(*row.bounds) * (row.bounds != row.prior.support)
    text = f"{row.prior}{truncated}".replace("=_", "=")
    if row.name in ordered:
        text += ", ordered"
    if row.hidden:
        text += f" ({row.prior_note or 'working scale'})"
    return text
