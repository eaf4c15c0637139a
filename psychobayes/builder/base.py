"""`Module`, and the draft that modules edit."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from psychobayes.builder.design_terms import DesignTerm
from psychobayes.builder.path_model import Structure
from psychobayes.data import Responses
from psychobayes.data.cell_values import tidy
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Classes, Description, Parameter
from psychobayes.spec.families import Families

# Modules act phase by phase, whatever their place among the arguments of `Model`.
PHASES = ("name", "declare", "relate", "prepare", "split", "free", "equate", "fix", "order")


class Conditioning(NamedTuple):
    outcome: str
    sources: list[str]
    shrink: bool
    components: int | float | None


@dataclass
class Draft:
    """A description in the making."""

    responses: Responses | None
    earlier: Description | None = None  # the model whose codings these data must follow
    description: Description = field(default_factory=Description)
    structure: Structure = field(default_factory=Structure)
    families: Families = field(default_factory=dict)
    # Values that set a latent scale if nothing else does, in order of preference.
    conventions: dict[str, float] = field(default_factory=dict)
    firm: set[str] = field(default_factory=set)  # conventions that apply in any case
    applied: list[str] = field(default_factory=list)  # conventions that did apply
    freed: set[str] = field(default_factory=set)
    varying: set[str] = field(default_factory=set)  # rows that differ by group, whatever their kind
    small: dict[str, float] = field(default_factory=dict)  # standardized prior SDs around 0
    # Rows that are approximately equal, the SD of their differences, and their common value.
    near: list[tuple[list[str], float, Parameter]] = field(default_factory=list)
    loadings: dict[tuple[str, str], float] = field(default_factory=dict)  # rough and standardized
    by_class: set[str] = field(default_factory=set)  # rows that differ by class
    increasing: list[str] = field(default_factory=list)  # those that rise from class to class
    conditioning: list[Conditioning] = field(default_factory=list)
    person_terms: dict[str, DesignTerm] = field(default_factory=dict)  # by node
    item_terms: dict[tuple[str, ...], DesignTerm] = field(default_factory=dict)  # by labels
    growth_curves: list[dict[str, DesignTerm]] = field(default_factory=list)  # by growth factor
    centered_loadings: dict[str, float] = field(default_factory=dict)  # time scores from the first

    @property
    def classes(self) -> Classes | None:
        return self.description.classes


class Module:
    """A part of a model. It overrides the phases in which it has something to say."""

    def act(self, phase: str, draft: Draft) -> None:
        getattr(self, phase)(draft)

    def name(self, draft: Draft) -> None:
        """Announce latent variables, so that others can tell them from columns."""

    def declare(self, draft: Draft) -> None:
        """Say what measures them."""

    def relate(self, draft: Draft) -> None:
        """Add regressions and covariances. After this, the structure becomes rows."""

    def prepare(self, draft: Draft) -> None:
        """Mark rows, before they are split."""

    def split(self, draft: Draft) -> None:
        """Give groups their own copies of rows."""

    def free(self, draft: Draft) -> None:
        """Release rows."""

    def equate(self, draft: Draft) -> None:
        """Tie rows."""

    def fix(self, draft: Draft) -> None:
        """Give rows their values."""

    def order(self, draft: Draft) -> None:
        """Add inequalities and defined quantities."""

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def as_name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not tidy(name):
        raise ModelError(f"{what} must be a name such as 'ability', not {name!r}.")
    return tidy(name)


def as_names(names: Any, what: str, empty: bool = False) -> list[str]:
    """One column name or several, without repeats."""
    several = isinstance(names, Iterable) and not isinstance(names, str)
    found = [tidy(name) for name in (names if several else [names])]
    if not found and not empty:
        raise ModelError(f"{what} is empty. Name at least one column.")
    if len(set(found)) < len(found):
        repeated = dict.fromkeys(name for name in found if found.count(name) > 1)
        raise ModelError(f"{what} names {listing(repeated)} more than once.")
    return found
