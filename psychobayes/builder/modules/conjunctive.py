"""`Conjunctive`: items on which one trait cannot make up for another."""

import pandas as pd

from psychobayes.builder.base import Draft, Module
from psychobayes.builder.modules.codings import check_binary, item_codings
from psychobayes.builder.modules.irt import IRT
from psychobayes.builder.modules.q_matrix import read_q_matrix
from psychobayes.builder.modules.slopes import one
from psychobayes.errors import ModelError
from psychobayes.spec import Item
from psychobayes.spec.families import built_in


class Conjunctive(Module):
    """P(y = 1) = the product, over an item's traits, of F(discrimination * (theta - difficulty)).

    The model of Sympson (1978) and Whitely (1980). The Q-matrix is indexed by item, with one
    column a trait. An item of one trait is a 2PL item.

    >>> q_matrix = pd.DataFrame({"reading": [1, 0, 1], "algebra": [0, 1, 1]}, ["a", "b", "c"])
    >>> word_problems = Conjunctive(q_matrix)
    """

    def __init__(self, q_matrix: pd.DataFrame, link: str = "logit") -> None:
        self.q_matrix, self.link = read_q_matrix(q_matrix), link
        self.family = built_in("conjunctive", link)

    def __repr__(self) -> str:
        return f"Conjunctive({list(self.q_matrix.columns)}, link={self.link!r})"

    def name(self, draft: Draft) -> None:
        for trait in self.q_matrix.columns:
            draft.structure.add_latent(trait)

    def declare(self, draft: Draft) -> None:
        description, q = draft.description, self.q_matrix
        single = q.sum(axis=1) == 1
        for trait in q.columns[q[single].any()]:
            IRT(trait, q.index[single & q[trait]], "2pl", self.link).declare(draft)
        names = list(q.index[~single])
        for name, coding in (item_codings(draft, names, None, True) if names else {}).items():
            if name in description.items:
                raise ModelError(f"Item {name!r} is in two modules. Keep it in one of them.")
            check_binary(name, coding, self.family.name, "pb.IRT")
            traits = list(q.columns[q.loc[name]])
            item = description.items[name] = Item(name, traits[0], "conjunctive", self.link, coding)
            item.weights = dict.fromkeys(traits, one(description))
            self.family.declare(description, [item])
            description.equations[f"conjunctive {self.link}"] = self.family.equation
