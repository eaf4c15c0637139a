"""The path diagram that modules draw, before it becomes rows of the parameter table."""

from dataclasses import dataclass, field

from psychobayes.data import Part
from psychobayes.errors import ModelError
from psychobayes.spec.expressions import Expression


@dataclass
class Structure:
    """Nodes are latent variables and observed ones. A value of None leaves a parameter free."""

    latents: dict[str, str | None] = field(default_factory=dict)  # how each is identified
    observed: dict[str, tuple[Part, ...]] = field(default_factory=dict)
    paths: dict[tuple[str, str], tuple[str, float | None]] = field(default_factory=dict)
    covariances: dict[frozenset[str], bool] = field(default_factory=dict)  # overrides the default
    also: set[frozenset[str]] = field(default_factory=set)  # further pairs that covary by default
    means: dict[str, float | None] = field(default_factory=dict)  # overrides the default
    small: dict[tuple[str, str] | frozenset[str], float] = field(default_factory=dict)
    modelled: set[str] = field(default_factory=set)  # predictors with a distribution of their own
    profiled: set[str] = field(default_factory=set)  # continuous indicators of classes
    droppable: set[str] = field(default_factory=set)
    imputed: set[str] = field(default_factory=set)  # covariates that are modelled if incomplete
    lavaan: set[str] = field(default_factory=set)  # latent variables that follow lavaan's defaults
    between: set[str] = field(default_factory=set)
    components: dict[str, str] = field(default_factory=dict)
    measured: dict[str, list[str]] = field(default_factory=dict)  # indicators of every kind
    effects: dict[str, dict[str, float]] = field(default_factory=dict)  # and the units of each
    products: dict[str, list[str]] = field(default_factory=dict)
    unfolded: set[str] = field(default_factory=set)  # items with an intercept and a variance
    correlated: list[str] = field(default_factory=list)  # effects that covary by default
    memberships: list[tuple[str, str]] = field(default_factory=list)  # paths to classes and skills
    definitions: list[tuple[str, Expression]] = field(default_factory=list)  # defined quantities
    default_covariances: set[frozenset[str]] = field(default_factory=set)  # set with the rows
    two_level: bool = False
    at_between: bool = False  # the level for which modules now speak

    def add_latent(self, name: str, identify: str | None = None) -> None:
        known = name in self.latents
        if known and (name in self.between) != self.at_between:
            raise ModelError(f"{name!r} is on both levels. Give each level's factor its own name.")
        if known and identify and self.latents[name] not in (None, identify):
            raise ModelError(f"The modules of {name!r} differ in identify=. Choose one.")
        self.latents[name] = identify or self.latents.get(name)
        if self.at_between:
            self.between.add(name)

    def add_effect(self, name: str, units: dict[str, float], between: bool = False) -> str:
        """A latent variable with a mean of 0, which correlates with nothing by default."""
        if name in self.latents.keys() | self.observed.keys():
            raise ModelError(f"{name!r} is in the model twice. Remove or rename one.")
        self.latents[name], self.effects[name] = None, units
        self.between |= {name} if between else set()
        return name

    def add_product(self, *factors: str) -> str:
        self.products[":".join(factors)] = list(factors)
        return ":".join(factors)

    def is_effect(self, node: str) -> bool:
        return not self.effects.keys().isdisjoint(self.products.get(node, [node]))

    def node(self, name: str, parts: tuple[Part, ...] | None = None) -> str:
        """The node that a name means on the present level. Unknown names are columns."""
        if name in self.latents:
            if (name in self.between) != self.at_between:
                raise ModelError(f"{name!r} belongs to the other level. Levels cannot be mixed.")
            return name
        if self.at_between and name in self.observed and name not in self.between:
            self.between.add(self.components.setdefault(name, f"{name}.between"))
            return self.components[name]
        self.observed.setdefault(name, parts or (Part(name),))
        if self.at_between:
            self.between.add(name)
        return name

    def add_path(self, kind: str, outcome: str, source: str, value: float | None = None) -> None:
        if outcome == source:
            raise ModelError(f"{outcome!r} cannot be its own indicator or predictor.")
        if self.paths.get((outcome, source), (kind,))[0] != kind:
            raise ModelError(f"{outcome!r} both loads and is regressed on {source!r}. Keep one.")
        self.paths[outcome, source] = kind, value
        if kind == "loading":
            self.measured.setdefault(source, []).append(outcome)

    def add_covariance(self, a: str, b: str, free: bool) -> None:
        if self.covariances.setdefault(frozenset((a, b)), free) != free:
            raise ModelError(f"The covariance of {a!r} and {b!r} is both freed and held at 0.")
        self.modelled |= {a, b} if free else set()

    def indicators(self, factor: str) -> list[str]:
        return [
            outcome
            for (outcome, source), (kind, _) in self.paths.items()
            if source == factor and kind == "loading" and (outcome, source) not in self.small
        ]
