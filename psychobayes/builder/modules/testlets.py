"""`Testlets`: items that share a passage, a figure or a task."""

from collections.abc import Hashable, Iterable, Mapping

from psychobayes.builder.base import Draft, Module, as_name, as_names
from psychobayes.builder.modules.slopes import add_to_trait
from psychobayes.errors import ModelError, suggestion
from psychobayes.spec.families import family_of


class Testlets(Module):
    """Each person has an effect for each testlet, which adds to their trait on its items.

    P = F(discrimination * (theta + effect - difficulty)), where the effects are independent and
    normal, with a variance for each testlet (Bradlow, Wainer & Wang 1999; Wang & Wilson 2005).

    >>> passages = Testlets({"whales": ["q1", "q2", "q3"], "volcanoes": ["q4", "q5"]})
    """

    __test__ = False  # its name would otherwise make pytest collect it

    def __init__(self, testlets: Mapping[str, Iterable[Hashable]]) -> None:
        if not isinstance(testlets, Mapping) or not testlets:
            raise ModelError("Testlets takes a dict from each testlet's name to its items.")
        self.testlets = {
            as_name(name, "A testlet's name"): as_names(items, f"The testlet {name!r}")
            for name, items in testlets.items()
        }
        for name in (name for name, items in self.testlets.items() if len(items) < 2):
            raise ModelError(f"The testlet {name!r} has one item. Leave it out of Testlets.")

    def relate(self, draft: Draft) -> None:
        description = draft.description
        known = {
            name: item
            for name, item in description.items.items()
            if item.nodes and family_of(item, draft.families).compensatory
        }
        for testlet, names in self.testlets.items():
            for name in (name for name in names if name not in known):
                raise ModelError(
                    f"{name!r} of testlet {testlet!r} is not an item of a compensatory trait. "
                    + suggestion(name, known) * bool(known)
                )
            draft.structure.add_effect(testlet, {known[names[0]].latent: 1})
            for name in names:
                add_to_trait(description, known[name], testlet)
