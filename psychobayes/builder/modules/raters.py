"""`Raters`: ratings that differ by who gave them."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from psychobayes.builder.base import Draft, Module, as_name, as_names
from psychobayes.builder.modules.codings import check_binary, item_codings
from psychobayes.errors import DataError, ModelError, listing, suggestion
from psychobayes.spec import Closure, Description, Formula, Item, Parameter, Prior, Table, Term
from psychobayes.spec.families import built_in

FAMILIES = ("pcm", "rsm", "gpcm", "graded", "rasch", "2pl")


class Raters(Module):
    """The many-facet model (Linacre 1989): each rater adds a severity to each criterion.

    For the partial credit family, log P(k) / P(k - 1) = theta - difficulty[criterion, k] -
    severity[rater]. The severities sum to 0. Read the data with `Responses.from_ratings`.

    If ``hierarchical``, the family describes an ideal score, of which each rating is a noisy view:
    P(k) is proportional to exp(-(k - ideal + severity)^2 / (2 inconsistency^2)) (Patz, Junker,
    Johnson & Mariano 2002). More ratings of one piece of work then add ever less information.

    >>> facets = Raters("writing", ["content", "style"], family="pcm")
    """

    def __init__(
        self,
        latent: str,
        criteria: Iterable[Hashable],
        family: str = "pcm",
        link: str = "logit",
        hierarchical: bool = False,
    ) -> None:
        self.hierarchical = bool(hierarchical)
        self.latent = as_name(latent, "The first argument of Raters")
        self.criteria = as_names(criteria, f"The list of criteria of {self.latent!r}")
        if family not in FAMILIES:
            raise ModelError(f"Raters has no family {family!r}. {suggestion(family, FAMILIES)}")
        self.family, self.link = built_in(family, link), link

    def name(self, draft: Draft) -> None:
        draft.structure.add_latent(self.latent)

    def declare(self, draft: Draft) -> None:
        description, family, rated = draft.description, self.family, self._rated(draft)
        criteria = {}
        for name in self.criteria:
            # A rater may never use some category, so the raters' columns are read together.
            wide = family.shared_categories
            columns = [column for column, (own, _) in rated.items() if wide or own == name]
            coding = item_codings(draft, columns, None, True, shared=True)[columns[0]]
            if family.binary:
                check_binary(name, coding, family.name, "family='pcm'")
            criteria[name] = Item(name, self.latent, family.name, self.link, coding)
        family.declare(description, list(criteria.values()))
        severities = {}
        for rater in dict.fromkeys(rater for _, rater in rated.values()):
            row = Parameter("severity", (rater, self.latent), start=0.0)
            row.prior = Prior("Normal", mu=0, sigma=0.5 if self.hierarchical else 2)
            row.units = {} if self.hierarchical else {self.latent: 1}
            severities[rater] = description.add(row)
        description.closures.append(Closure(list(severities.values()), "sum"))
        draft.structure.measured.setdefault(self.latent, []).extend(criteria)
        if self.hierarchical:
            description.items |= {name: replace(own, unseen=True) for name, own in criteria.items()}
            description.equations[f"{family.name} {self.link}"] = family.equation
            for column, (name, rater) in rated.items():
                self._add_rating(description, column, criteria[name], severities[rater])
            return
        for column, (name, rater) in rated.items():
            criterion, intercepts = criteria[name], []
            slope = str(criterion.arguments["discrimination"])
            for boundary, own in zip(criterion.boundaries, criterion.arguments["intercept"]):
                formula = Formula((Term(1, {own: 1}), Term(-1, {slope: 1, severities[rater]: 1})))
                row = Parameter("_intercept", (column, boundary), formula=formula, derived=True)
                intercepts.append(description.add(row))
            arguments = criterion.arguments | {"intercept": intercepts}
            description.items[column] = replace(criterion, name=column, arguments=arguments)
        equation = family.equation.replace("theta", "theta - severity")
        description.equations[f"{family.name} {self.link}"] = equation

    def _add_rating(self, description: Description, name: str, ideal: Item, severity: str) -> None:
        labels, count = description[severity].labels, len(ideal.coding.labels)
        spread = Parameter("inconsistency", labels, lower=0.0, start=0.6)
        spread.prior = Prior("LogNormal", mu=-0.6, sigma=0.5)
        description.parameters.setdefault(spread.name, spread)
        logits = {}
        for gap in range(1 - count, count):
            terms = (
                Term(-(gap**2) / 2, {spread.name: -2}),
                Term(-gap, {severity: 1, spread.name: -2}),
            )
            row = Parameter("_logit", (*labels, str(gap)), formula=Formula(terms), derived=True)
            logits[gap] = description.parameters.setdefault(row.name, row).name
        entries = {str(n): [logits[k - n] for k in range(count)] for n in range(count)}
        description.items[name] = Item(
            name, self.latent, "rating", "", ideal.coding, {}, Table([], entries), source=ideal.name
        )
        description.equations["rating "] = (
            "P(y = k) is proportional to exp(-(k - ideal + severity)^2 / (2 inconsistency^2))"
        )

    def _rated(self, draft: Draft) -> dict[str, tuple[str, str]]:
        if draft.responses is None or not draft.responses.rated:
            raise ModelError("Raters needs data that pb.Responses.from_ratings has read.")
        rated = {
            name: own for name, own in draft.responses.rated.items() if own[0] in self.criteria
        }
        known = dict.fromkeys(criterion for criterion, _ in draft.responses.rated.values())
        for name in (name for name in self.criteria if name not in known):
            raise DataError(f"There are no ratings of {name!r}. {suggestion(name, known)}")
        if len({rater for _, rater in rated.values()}) < 2:
            raise DataError("There is only one rater, who can have no severity. Use pb.IRT.")
        if draft.earlier and (new := rated.keys() - draft.earlier.items.keys()):
            raise DataError(
                f"The model has no {listing(sorted(new))}. Build a new one for these data."
            )
        return rated
