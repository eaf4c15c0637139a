"""`Network`: a Bayesian network of skills and items."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from psychobayes._util.arrays import Array
from psychobayes.builder.base import Draft, Module, as_name, as_names
from psychobayes.builder.modules import probability_tables
from psychobayes.builder.modules.codings import item_codings
from psychobayes.data.cell_values import tidy
from psychobayes.errors import ModelError, listing, suggestion
from psychobayes.spec import Classes, Description, Parameter, Prior, Table, Term

MAX_LEVELS = 10
MAX_COMBINATIONS = 256  # of one node's parents

# From each parent's score, 0 at its lowest level and 1 at its highest, to what has an effect.
type Rule = Callable[[dict[str, Array], float], dict[str, Array]]


def _inhibitor(scores: dict[str, Array], gate: float) -> dict[str, Array]:
    first, *rest = scores
    return {name: scores[name] * (scores[first] >= gate) for name in rest}


RULES: dict[str, tuple[str, Rule]] = {
    "compensatory": ("the sum of effect * skill", lambda scores, _: scores),
    "conjunctive": (
        "effect * the lowest skill",
        lambda scores, _: {":".join(scores): np.min(list(scores.values()), axis=0)},
    ),
    "disjunctive": (
        "effect * the highest skill",
        lambda scores, _: {" or ".join(scores): np.max(list(scores.values()), axis=0)},
    ),
    "inhibitor": ("the sum of effect * skill over the rest, if the first suffices", _inhibitor),
}


class Network(Module):
    """Ordered skills and items, each with logit P(above boundary k) = intercept[k] + its rule.

    A rule combines the parents' levels, scored evenly from 0 to 1, with positive effects (Almond,
    Mislevy, Steinberg, Yan & Williamson 2015, ch. 8; Levy & Mislevy 2016, ch. 14). A skill without
    parents has a share for each level.

    Parameters
    ----------
    latent
        A name for the profile of skills.
    skills
        Names of binary skills; or a dict to each one's number of levels, or to their names.
    parents
        For each item, and each skill that depends on others, the skills that it depends on.
    rule
        One for all, or a dict by item and skill, in which the rest are compensatory.
        ``"compensatory"`` adds an effect of each parent. ``"conjunctive"`` has one effect, of the
        lowest, and ``"disjunctive"`` of the highest. ``"inhibitor"`` adds the effects of the other
        parents only if the first is above its lowest level; ``("inhibitor", level)`` if it has at
        least that level.
    categories
        How many categories the items have, in a model without data; a number, or one by item.

    Examples
    --------
    >>> network = Network(
    ...     "skills",
    ...     skills={"reading": 2, "algebra": ["low", "middle", "high"]},
    ...     parents={"algebra": "reading", "q1": "reading", "q2": ["reading", "algebra"]},
    ...     rule={"q2": "inhibitor"},
    ... )
    """

    def __init__(
        self,
        latent: str,
        skills: Iterable[str] | Mapping[str, int | Sequence[Any]],
        parents: Mapping[Any, Any],
        rule: Any = "compensatory",
        categories: int | Mapping[str, int] | None = None,
    ) -> None:
        self.latent, self.categories = as_name(latent, "The first argument of Network"), categories
        given = (
            skills if isinstance(skills, Mapping) else dict.fromkeys(as_names(skills, "skills="), 2)
        )
        self.skills = {tidy(name): _levels(name, levels) for name, levels in given.items()}
        probability_tables.check_profiles(self.latent, math.prod(map(len, self.skills.values())))
        if not isinstance(parents, Mapping):
            raise ModelError(
                "parents= takes a dict from each item or skill to the skills it needs."
            )
        self.parents = {
            tidy(node): as_names(own, f"The list of parents of {node!r}")
            for node, own in parents.items()
        }
        self._check_graph()
        named = rule if isinstance(rule, Mapping) else dict.fromkeys(self.parents, rule)
        self.rules = dict.fromkeys(self.parents, ("compensatory", 0.0))
        for node, own in named.items():
            self.rules[tidy(node)] = self._rule(tidy(node), own, named is rule)

    def name(self, draft: Draft) -> None:
        probability_tables.set_classes(draft, Classes(self.latent, dict(self.skills)))

    def declare(self, draft: Draft) -> None:
        description, classes = draft.description, draft.classes
        assert classes is not None
        for skill, levels in self.skills.items():
            if skill in self.parents:
                classes.tables[skill] = self._table(description, skill, levels)
                rule, parents = self.rules[skill][0], listing(self.parents[skill])
                classes.notes.append(f"{skill}: {rule}, given {parents}")
            else:
                classes.tables[skill] = probability_tables.add_simplex(
                    description, "share", skill, levels
                )
        items = [node for node in self.parents if node not in self.skills]
        for name, coding in item_codings(draft, items, self.categories, True).items():
            rule = self.rules[name][0]
            equation = f"logit P(y > k) = intercept[k] + {RULES[rule][0]}"
            item = probability_tables.add_item(draft, name, coding, rule, equation)
            item.table = self._table(description, name, coding.labels)

    def _table(self, description: Description, node: str, levels: Sequence[str]) -> Table:
        parents, (rule, gate) = self.parents[node], self.rules[node]
        sizes = np.array([len(self.skills[parent]) for parent in parents])
        combinations = np.indices(sizes.tolist()).reshape(len(sizes), -1)
        scores = RULES[rule][1](dict(zip(parents, combinations / (sizes[:, None] - 1))), gate)
        effects = {}
        for label, score in scores.items():
            row = Parameter("effect", (node, label), lower=0.0, start=3 / len(scores))
            row.prior = Prior("Gamma", alpha=2, beta=0.6)
            effects[description.add(row)] = score.tolist()
        intercepts = []
        for n, pair in enumerate(pairwise(levels)):
            labels = (node, "/".join(pair)) if len(levels) > 2 else (node,)
            row = Parameter("intercept", labels, start=len(levels) / 2 - 2.5 - n)
            row.prior = Prior("Normal", mu=0, sigma=3 if len(levels) == 2 else 5)
            intercepts.append(description.add(row))
        probability_tables.add_order(description, intercepts[::-1])
        entries = {}
        for n, key in enumerate(map(Table.key, combinations.T)):
            terms = [Term(score[n], {name: 1}) for name, score in effects.items()]
            entries[key] = [
                probability_tables.add_sum(
                    description, "_logit", [node, key, str(k)], [Term(1, {b: 1}), *terms]
                )
                for k, b in enumerate(intercepts)
            ]
        return Table(parents, entries, logits=True)

    def _check_graph(self) -> None:
        for node, parents in self.parents.items():
            for name in (name for name in parents if name not in self.skills):
                raise ModelError(
                    f"{node!r} depends on {name!r}, which is not among the skills. "
                    + suggestion(name, self.skills)
                )
            if (count := math.prod(len(self.skills[name]) for name in parents)) > MAX_COMBINATIONS:
                raise ModelError(
                    f"The parents of {node!r} have {count:,} combinations, and the limit is "
                    f"{MAX_COMBINATIONS}. Put a skill between them and it."
                )
        if unused := self.skills.keys() - {name for own in self.parents.values() for name in own}:
            raise ModelError(
                f"Nothing depends on {listing(sorted(unused))}. Add items, or drop it."
            )
        try:
            TopologicalSorter(self.parents).prepare()
        except CycleError as error:
            raise ModelError(f"The skills {listing(error.args[1])} depend on each other.") from None

    def _rule(self, node: str, given: Any, by_name: bool) -> tuple[str, float]:
        """The rule's name, and the score that an inhibitor's first parent needs."""
        if node not in self.parents:
            raise ModelError(
                f"rule= names {node!r}, which has no parents. {suggestion(node, self.parents)}"
            )
        rule, *level = given if isinstance(given, tuple | list) and given else [given]
        if not isinstance(rule, str) or rule not in RULES:
            raise ModelError(f"There is no rule {rule!r}. {suggestion(rule, RULES)}")
        parents = self.parents[node]
        levels = self.skills[parents[0]]
        least = tidy(level[0]) if level else levels[1]
        if len(parents) == 1 and rule == "inhibitor" and by_name:
            raise ModelError(f"The inhibitor rule of {node!r} needs two or more parents.")
        if level and (rule != "inhibitor" or least not in levels[1:]):
            raise ModelError(
                f"The rule of {node!r} cannot be {given!r}. Only an inhibitor takes a level, one "
                f"of {listing(levels[1:])}."
            )
        return rule if len(parents) > 1 else "compensatory", levels.index(least) / (len(levels) - 1)


def _levels(skill: str, given: Any) -> list[str]:
    counted = isinstance(given, numbers.Integral)
    levels = (
        list(map(str, range(given))) if counted else as_names(given, f"The levels of {skill!r}")
    )
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise ModelError(f"Skill {skill!r} has {len(levels)} levels; it needs 2 to {MAX_LEVELS}.")
    return levels
