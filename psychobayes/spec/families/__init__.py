"""Response distributions: each is its category probabilities, written once."""

from psychobayes.errors import ModelError, suggestion
from psychobayes.spec import Item
from psychobayes.spec.families.base import Family
from psychobayes.spec.families.cumulative import (
    Conjunctive,
    FourPL,
    Graded,
    Ordinal,
    Rasch,
    ThreePL,
    TwoPL,
)
from psychobayes.spec.families.links import LINKS
from psychobayes.spec.families.softmax import GPCM, PCM, RSM, Nominal

__all__ = ["BUILT_IN", "Families", "Family", "Ordinal", "built_in", "family_of"]

type Families = dict[str, Family]  # a model's own families, by name

BUILT_IN = {
    family.name: family
    for family in (Rasch, TwoPL, ThreePL, FourPL, Graded, GPCM, PCM, RSM, Nominal, Ordinal)
} | {Conjunctive.name: Conjunctive}


def built_in(name: str, link: str) -> Family:
    if name not in BUILT_IN:
        raise ModelError(f"There is no family {name!r}. {suggestion(name, BUILT_IN)}")
    if link not in LINKS:
        raise ModelError(f"There is no link {link!r}. Use 'logit', or 'probit' for a normal ogive.")
    if link not in BUILT_IN[name].links:
        raise ModelError(f"The {name} family has no {link} form. Use link='logit', or 'graded'.")
    return BUILT_IN[name](LINKS[link])


def family_of(item: Item, own: Families) -> Family:
    if item.family in BUILT_IN:
        return built_in(item.family, item.link)
    if item.family not in own:
        raise ModelError(
            f"Item {item.name!r} has your own family {item.family!r}, and saved files hold no "
            "code. Pass it again: pb.load(path, families=[YourFamily()])."
        )
    return own[item.family]
