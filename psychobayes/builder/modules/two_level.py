"""`TwoLevel`: one model within clusters, and another between them."""

from collections.abc import Hashable, Iterable

from psychobayes.builder.base import PHASES, Draft, Module, as_names
from psychobayes.builder.modules.slopes import add_term
from psychobayes.data.cell_values import tidy
from psychobayes.errors import ModelError, suggestion
from psychobayes.spec import Parameter
from psychobayes.spec.parameters import squeeze


class TwoLevel(Module):
    """y = a part that varies between clusters + a part that varies within them (Muthen 1994).

    A column named on both levels has both parts; the first is called ``y.between``. A column
    named only in ``between`` must be constant within each cluster. A discrete item loads on the
    traits of both levels.

    ``random`` names parameters of the within model that vary over clusters, normally and
    independently (Asparouhov & Muthen 2015): ``"loading"``, ``"discrimination"``, ``"coefficient"``
    or ``"intercept"``, or single ones such as ``"loading[y2]"``.

    >>> from psychobayes import Factor
    >>> items = ["y1", "y2", "y3"]
    >>> nested = TwoLevel("school", within=Factor("pupil", items), between=Factor("climate", items))
    """

    def __init__(
        self,
        cluster: Hashable,
        within: Module | Iterable[Module],
        between: Module | Iterable[Module] = (),
        random: str | Iterable[str] = (),
    ) -> None:
        self.cluster, self.random = tidy(cluster), as_names(random, "random=", empty=True)
        self.within, self.between = (
            list(side) if isinstance(side, Iterable) else [side] for side in (within, between)
        )
        modules = all(isinstance(module, Module) for module in self.within + self.between)
        if not modules or not self.within or not (self.between or self.random):
            raise ModelError(
                "within= and between= each take a module, or a list of them. Only with random= "
                "may between= be left out."
            )

    def name(self, draft: Draft) -> None:
        if draft.structure.two_level:
            raise ModelError("A model can have one TwoLevel module. Put all its parts in that one.")
        draft.structure.two_level = True
        set_cluster(draft, self.cluster)
        _run(self.within, "name", draft)
        _run(self.between, "name", draft, between=True)

    def declare(self, draft: Draft) -> None:
        _run(self.within, "declare", draft)

    def relate(self, draft: Draft) -> None:
        # What a column means between clusters depends on whether the within model has it.
        _run(self.within, "relate", draft)
        for outcome, source in _chosen(draft, self.random):
            add_random(draft, outcome, source)
        _run(self.between, "declare", draft, between=True)
        _run(self.between, "relate", draft, between=True)

    def act(self, phase: str, draft: Draft) -> None:
        if phase in PHASES[:3]:
            return super().act(phase, draft)
        _run(self.within, phase, draft)
        _run(self.between, phase, draft, between=True)


def set_cluster(draft: Draft, column: str) -> None:
    if draft.description.cluster not in (None, column):
        raise ModelError(
            f"Persons can be nested in one column, but the model has {column!r} and "
            f"{draft.description.cluster!r}. Let the higher level be a covariate or pb.Groups."
        )
    draft.description.cluster = column


def add_random(draft: Draft, outcome: str, source: str | None) -> str:
    """Let an intercept, or the slope on a source, deviate in each cluster."""
    structure, description = draft.structure, draft.description
    if draft.classes:
        raise ModelError("Classes cannot share a model with clusters. Drop the random terms.")
    item = description.items.get(outcome)
    units = {} if item else {structure.node(outcome): 1.0}
    name = f"{outcome}{f'~{source}' * bool(source)}.{description.cluster}"
    node = effect = structure.add_effect(name, units | ({source: -1} if source else {}), True)
    if source:
        node = structure.add_product(effect, source)
    if item:
        add_term(description, item, node)
    else:
        structure.add_path("coefficient", outcome, node, 1.0)
    return effect


def _chosen(draft: Draft, patterns: list[str]) -> dict[tuple[str, str | None], None]:
    """The outcome and source of each parameter that these names mean."""
    structure, known = draft.structure, {}
    for (outcome, source), (kind, _) in structure.paths.items():
        known[kind, outcome, source] = outcome, source
        known["intercept", outcome] = outcome, None  # type: ignore[index, assignment]
    for item in draft.description.items.values():
        for node in item.nodes:
            if isinstance(slope := item.slope(node), str):
                known[draft.description[slope].kind, item.name, node] = item.name, node
                known["intercept", item.name] = item.name, None  # type: ignore[index, assignment]
    rows = {key: Parameter(key[0], key[1:]) for key in known}
    found: dict[tuple[str, str | None], None] = {}
    for pattern in patterns:
        own = [known[key] for key, row in rows.items() if squeeze(pattern) in row.patterns()]
        if not own:
            hint = suggestion(pattern, [name for r in rows.values() for name in (r.kind, r.name)])
            raise ModelError(f"random= names {pattern!r}, which the within model lacks. {hint}")
        found |= dict.fromkeys(own)
    return found


def _run(modules: list[Module], phase: str, draft: Draft, between: bool = False) -> None:
    draft.structure.at_between = between
    for module in modules:
        module.act(phase, draft)
    draft.structure.at_between = False
