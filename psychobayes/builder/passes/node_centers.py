"""The value of each node of the path model for a person at the covariate means."""

from collections import defaultdict

import numpy as np

from psychobayes.builder.base import Draft
from psychobayes.builder.design_terms import Predictor
from psychobayes.builder.passes.reparameterization import (
    ONE,
    ZERO,
    Reparameterization,
    add_formulas,
)
from psychobayes.spec import Formula, Parameter
from psychobayes.spec.parameters import PATHS

type Group = str | None


def compute_population_weights(draft: Draft) -> dict[Group, float]:
    """Each population's proportion of the persons in the sample. Classes count equally."""
    description = draft.description
    counts = np.ones(len(description.group_labels) or 1)
    if description.grouping is not None and draft.responses is not None:
        codes = description.grouping.encode(draft.responses)
        counts = np.bincount(codes, draft.responses.counts, len(counts))
    counts = counts.repeat(len(description.class_labels) or 1)
    return dict(zip(description.groups, (counts / counts.sum()).tolist()))


def find_latent_responses(draft: Draft) -> list[str]:
    """The ordinal items whose latent response has an intercept and a variance of its own."""
    return [name for name in draft.description.items if name in draft.structure.unfolded]


class Centers:
    """Expected values as formulas: E(node) = its intercept + sum of path * E(source).

    Default priors use each group's own covariate means. ``relative`` is for a user's priors, which
    must keep their meaning: all groups have the same covariate means, a latent variable counts from
    its fixed mean, and one whose origin comes from fixed item parameters counts as 0.
    """

    def __init__(self, draft: Draft, forms: Reparameterization, relative: bool) -> None:
        self.draft = draft
        self.description = draft.description
        self.forms = forms
        self.relative = relative
        self.weights = compute_population_weights(draft)
        self.latent_responses = find_latent_responses(draft)
        self._closed_names = {name for c in self.description.closures for name in c.names}
        self._expectations: dict[tuple[str, Group], Formula] = {}
        self._pooled: dict[str, Formula] = {}
        self._paths: dict[str, dict[str, str]] = defaultdict(dict)
        for parameter in self.description:
            if parameter.kind in PATHS:
                outcome, source = parameter.labels
                self._paths[outcome][source] = parameter.kind
        self._partners = self._find_partners()
        self._observed_means = self._compute_observed_means()

    def find_mean(self, node: str, group: Group) -> Parameter | None:
        kind = "intercept" if node in self.latent_responses else "mean"
        return self.forms.find(kind, node, group=group)

    def find_reference_groups(self, node: str) -> list[Group]:
        """The populations in which the mean is fixed; all of them if the means sum to 0."""
        groups = []
        for group in self.weights:
            mean = self.find_mean(node, group)
            if mean is None or mean.value is not None or mean.name in self._closed_names:
                groups.append(group)
        return groups

    def get_center(self, node: str, group: Group, pooled: bool) -> Formula:
        """Where the priors of the parameters that depend on this node apply."""
        node = self._partners.get(node, node)
        if pooled or self._has_contrasts(node):
            return self._pool(node)
        return self.get_expectation(node, group)

    def get_predictor_center(self, predictor: Predictor) -> Formula:
        if predictor.node is None:
            return ONE * predictor.mean
        return self._pool(predictor.node)

    def get_baseline(self, node: str, group: Group) -> Formula:
        """The value from which a free latent mean counts."""
        mean = self.find_mean(node, group)
        if mean is not None and mean.name in self._closed_names:
            return add_formulas(self.sum_paths(node, g) * w for g, w in self.weights.items())
        if node in self._partners and not self.relative:
            return self._pool(self._partners[node])
        node = self._partners.get(node, node)
        groups = self.find_reference_groups(node)
        if not groups:
            return ZERO
        return self.sum_paths(node, groups[0])

    def sum_paths(self, node: str, group: Group) -> Formula:
        """The sum of path * E(source) over the paths into a node."""
        return self.forms.abbreviate(
            add_formulas(
                path * self.get_expectation(source, group)
                for source, path in self.get_paths(node, group).items()
            )
        )

    def get_paths(self, node: str, group: Group) -> dict[str, Formula]:
        paths = {}
        for source, kind in self._paths[node].items():
            parameter = self.forms.find(kind, node, source, group=group)
            if parameter is not None:
                paths[source] = self.forms.get_value(parameter)
        return paths

    def get_expectation(self, node: str, group: Group) -> Formula:
        if (node, group) not in self._expectations:
            self._expectations[node, group] = ZERO  # ends the recursion at a feedback loop
            self._expectations[node, group] = self.forms.abbreviate(self._compute(node, group))
        return self._expectations[node, group]

    def _compute(self, node: str, group: Group) -> Formula:
        description = self.description
        term = self.draft.person_terms.get(node)
        if term is not None and len(term.predictors) > 1:
            product = ONE
            for predictor in term.predictors:
                if predictor.node is None:
                    product *= predictor.mean
                else:
                    product *= self.get_expectation(predictor.node, group)
            return product
        if node in description.measures:
            expectation = ONE * self._observed_means[node][group]
            if node in description.components:
                expectation -= self.get_expectation(description.components[node], group)
            return expectation
        mean = self.find_mean(node, group)
        if mean is None:
            return self.sum_paths(node, group)
        expectation = self.forms.get_value(mean) + self.sum_paths(node, group)
        if not self.relative:
            return expectation
        groups = self.find_reference_groups(node)
        if not groups:
            return ZERO
        reference = self.find_mean(node, groups[0])
        assert reference is not None
        expectation -= ONE * (reference.value or 0.0)
        return expectation + self._compute_early_growth(node, group)

    def _compute_early_growth(self, node: str, group: Group) -> Formula:
        """For the level of a growth curve, the mean change from time 0 to the first occasion."""
        changes = []
        for curve in self.draft.growth_curves:
            if node not in curve or curve[node].predictors:
                continue
            for latent, term in curve.items():
                mean = self.find_mean(latent, group)
                if mean is not None and not self.find_reference_groups(latent):
                    time = float(np.prod([predictor.mean for predictor in term.predictors]))
                    changes.append(
                        (self.forms.get_value(mean) + self.sum_paths(latent, group)) * time
                    )
        return add_formulas(changes)

    def _pool(self, node: str) -> Formula:
        if node not in self._pooled:
            expectations = [self.get_expectation(node, group) for group in self.weights]
            pooled = expectations[0]
            if any(expectation != pooled for expectation in expectations):
                pooled = add_formulas(x * w for x, w in zip(expectations, self.weights.values()))
            if self._has_only_class_means(node):
                pooled = self.get_baseline(node, next(iter(self.weights)))
            self._pooled[node] = self.forms.abbreviate(pooled)
        return self._pooled[node]

    def _has_only_class_means(self, node: str) -> bool:
        """Whether the means sum to 0 over the classes, so that they drop out of the average."""
        mean = self.find_mean(node, next(iter(self.weights)))
        return mean is not None and mean.name in self._closed_names

    def _has_contrasts(self, node: str) -> bool:
        """Whether the means of some populations are relative to those of others."""
        if self._has_only_class_means(node):
            return True
        return 0 < len(self.find_reference_groups(node)) < len(self.weights)

    def _compute_observed_means(self) -> dict[str, dict[Group, float]]:
        """By variable and population. Their average does not depend on a group's total weight."""
        description = self.description
        means = {
            name: dict.fromkeys(self.weights, measure.mean)
            for name, measure in description.measures.items()
        }
        if description.grouping is None or self.draft.responses is None or not means:
            return means
        data = description.encode(self.draft.responses)
        for by_group, column in zip(means.values(), data.values.T):
            for index, group in enumerate(self.weights):
                weights = data.frequencies * (description.members(data, index) & ~np.isnan(column))
                if weights.any():
                    by_group[group] = float(np.average(np.nan_to_num(column), weights=weights))
            if self.relative:
                average = sum(by_group[group] * weight for group, weight in self.weights.items())
                by_group.update(dict.fromkeys(by_group, average))
        return means

    def _find_partners(self) -> dict[str, str]:
        """For a latent variable without a fixed mean, the one with whose items its own are tied."""
        tied_nodes = defaultdict(set)
        for parameter in self.description:
            nodes = [node for node in parameter.shifts if node in self.description.latents]
            if len(nodes) == 1 and parameter.role != "mean":
                source = self.description.source(parameter.name)
                if source.free:
                    tied_nodes[source.name].add(nodes[0])
        partners: dict[str, str] = {}
        for nodes in sorted(sorted(tied) for tied in tied_nodes.values() if len(tied) > 1):
            references = [node for node in nodes if self.find_reference_groups(node)]
            if references:
                partners |= {node: references[0] for node in nodes if node not in references}
        return partners
