"""`Missingness`: whether a person answers tells something."""

from collections.abc import Hashable, Iterable

import numpy as np

from psychobayes.builder.base import Draft, Module, as_name, as_names
from psychobayes.builder.modules import probability_tables
from psychobayes.builder.modules.latent_class import add_class_item
from psychobayes.data import Coding, Part
from psychobayes.errors import DataError, ModelError, suggestion
from psychobayes.spec import Description, Item, Parameter, Prior, Table, Term
from psychobayes.spec.families import built_in

_ANSWERED = Coding((0, 1))


class Missingness(Module):
    """Makes an item, ``"<column> answered"``, of whether each column has a value.

    Parameters
    ----------
    items
        Columns that the model explains. Those without gaps are passed over. Every gap counts as
        a choice not to answer, so leave out items that some persons were never given.
    on
        What answering depends on. By default, a trait of its own that correlates with the others:
        logit P(answered) = responding - difficulty (Holman & Glas 2005). A latent variable of the
        model: a 2PL item of it, or a probability for each class or level of a skill. ``"value"``:
        logit P(answered) is linear in the answer itself, seen or not (Diggle & Kenward 1994).
    latent
        The name of the default's trait.

    Examples
    --------
    >>> omissions = Missingness(["q1", "q2", "q3"])
    >>> dropout = Missingness(["wave3"], on="value")
    """

    def __init__(
        self, items: Iterable[Hashable], on: str | None = None, latent: str = "responding"
    ) -> None:
        self.items = as_names(items, "The list of items of Missingness")
        self.on = None if on is None else as_name(on, "on=")
        self.latent = as_name(latent, "latent=")

    def name(self, draft: Draft) -> None:
        if self.on is None:
            draft.structure.add_latent(self.latent)

    def relate(self, draft: Draft) -> None:
        structure, classes = draft.structure, draft.classes
        variables = [*structure.latents, *(classes.skills if classes else ()), "value"]
        if self.on not in (None, *variables):
            raise ModelError(f"on= cannot be {self.on!r}. {suggestion(self.on, variables)}")
        for column in self._with_gaps(draft):
            name = f"{column} answered"
            if self.on == "value" and column in draft.description.items:
                _on_category(draft, name, draft.description.items[column])
            elif classes and self.on in classes.skills:
                _on_level(draft, name, str(self.on))
            else:
                self._on_node(draft, name, column if self.on == "value" else self.on or self.latent)
            draft.description.items[name].answered = column
        if self.on is None:
            others = set(structure.measured) - structure.between - {self.latent}
            structure.also |= {frozenset((self.latent, other)) for other in others}

    def _with_gaps(self, draft: Draft) -> list[str]:
        items, responses = draft.description.items, draft.responses
        if draft.earlier is not None:
            return [name for name in self.items if f"{name} answered" in draft.earlier.items]
        if responses is None:
            return self.items
        gaps = [
            (items[name].coding.encode(responses, name) < 0).any()
            if name in items
            else np.isnan(Part(name, item=True).read(responses)).any()
            for name in self.items
        ]
        if not any(gaps):
            raise DataError("The items of Missingness have no gaps. Leave the module out.")
        return [name for name, own in zip(self.items, gaps) if own]

    def _on_node(self, draft: Draft, name: str, node: str) -> None:
        description, family = draft.description, built_in("2pl" if self.on else "rasch", "logit")
        item = description.items[name] = Item(name, node, family.name, "logit", _ANSWERED)
        family.declare(description, [item])
        description.equations[f"{family.name} logit"] = family.equation
        if self.on == "value":
            description[str(item.slope(node))].start = 1e-6  # a difficulty divides by it
        else:
            draft.structure.measured.setdefault(node, []).append(name)


def check_answered(description: Description) -> None:
    explained = {name for name, measure in description.measures.items() if not measure.exogenous}
    for item in description.items.values():
        if item.answered and item.answered not in explained | description.items.keys():
            raise ModelError(
                f"Missingness names {item.answered!r}, which the model does not explain. Add it to "
                "a module, or leave it out."
            )


def _on_category(draft: Draft, name: str, source: Item) -> None:
    description = draft.description
    if source.table is not None or source.family == "nominal":
        raise ModelError(
            f"on='value' needs ordered items of a trait, unlike {source.name!r}. Name a latent "
            "variable as on=."
        )
    count = len(source.coding.labels)
    intercept, slope = (
        description.add(Parameter(kind, labels, prior=Prior("Normal", mu=0, sigma=sd), start=0.0))
        for kind, labels, sd in (
            ("intercept", (name,), 3),
            ("effect", (name, source.name), 2.5 / (count - 1)),
        )
    )
    zero, entries = probability_tables.add_sum(description, "_logit", [name], []), {}
    for k in range(count):  # the intercept is for the middle of the scale
        terms = Term(1, {intercept: 1}), Term(k - (count - 1) / 2, {slope: 1})
        entries[str(k)] = [
            zero,
            probability_tables.add_sum(description, "_logit", [name, str(k)], terms),
        ]
    description.items[name] = Item(
        name, source.latent, "selection", "", _ANSWERED, {}, Table([], entries), source=source.name
    )
    description.equations["selection "] = "logit P(answered) = intercept + effect * (y - middle)"


def _on_level(draft: Draft, name: str, variable: str) -> None:
    description, classes = draft.description, draft.classes
    assert classes is not None
    if classes.mixture:
        return add_class_item(draft, name, _ANSWERED)
    prior, entries = Prior("Beta", alpha=1, beta=1), {}
    for n, level in enumerate(classes.variables[variable]):
        own = probability_tables.add_probability(
            description, "probability", (name, level), prior, 0.8
        )
        entries[str(n)] = probability_tables.right_or_wrong(description, own)
    equation = "P(answered) = probability[level]"
    probability_tables.add_item(draft, name, _ANSWERED, "answering", equation).table = Table(
        [variable], entries
    )
