"""Items that depend on more than one variable."""

from psychobayes.builder.modules.probability_tables import add_sum
from psychobayes.errors import ModelError
from psychobayes.spec import ONE, Description, Formula, Item, Parameter, Prior, Term
from psychobayes.spec.families import BUILT_IN, Family, built_in
from psychobayes.spec.families.linear import LinearFamily


def one(description: Description) -> str:
    description.parameters.setdefault(ONE, Parameter(ONE, ("",), value=1.0))
    return ONE


def open_slope(description: Description, item: Item) -> None:
    """Move an item's slope from its family's arguments into its weights."""
    slope = item.arguments.get("discrimination")
    if item.family not in BUILT_IN or not isinstance(slope, str):
        raise ModelError(
            f"Item {item.name!r} has the {item.family} family, which takes no further trait, "
            "predictor or random term. Keep it in one module, or use a family with one slope."
        )
    if item.weights.get(item.latent, ONE) == ONE:
        item.weights = dict.fromkeys(item.nodes, slope)
        item.arguments = item.arguments | {"discrimination": one(description)}


def add_term(description: Description, item: Item, node: str) -> None:
    """Add a variable, as it is, to an item's logit or probit."""
    open_slope(description, item)
    item.weights[node] = ONE


def add_to_trait(description: Description, item: Item, effect: str) -> None:
    """Add a variable to an item's trait, so that its slope applies to both."""
    item.weights = item.weights or {item.latent: one(description)}
    item.weights[effect] = item.weights[item.latent]


def add_slope(description: Description, item: Item, node: str, kind: str) -> str:
    if node in item.nodes:
        raise ModelError(f"Item {item.name!r} depends on {node!r} twice. Keep one of the two.")
    open_slope(description, item)
    family = built_in(item.family, item.link)
    assert isinstance(family, LinearFamily)
    prior: Prior = family.normal(2.5)
    item.weights[node] = name = description.add(
        Parameter(kind, (item.name, node), prior=prior, units={node: -1})
    )
    for row in description:
        if row.labels[:1] == (item.name,) and row.kind in ("intercept", "threshold"):
            row.shifts[node] = Formula.product(1 if row.kind == "threshold" else -1, {name: 1})
    return name


def add_trait(description: Description, item: Item, trait: str, family: Family) -> None:
    """A second module has named this item. Its difficulty becomes Reckase's (1985)."""
    link = getattr(family, "link", None)
    if item.family != family.name or (link and link.name != item.link):
        raise ModelError(
            f"Item {item.name!r} is in two modules, as {item.family} {item.link} and as "
            f"{family.name}. An item has one family and link; give both modules the same."
        )
    open_slope(description, item)
    slope = description[
        add_slope(description, item, trait, description[item.weights[item.latent]].kind)
    ]
    if getattr(family, "unit_slope", False):
        slope.value = 1.0
        return
    for name in item.arguments["intercept"] if slope.kind == "discrimination" else ():
        intercept = description[name]
        description.parameters.pop(f"_length[{item.name}]", None)
        terms = (Term(1, {own: 2}) for own in item.weights.values())
        length = add_sum(description, "_length", [item.name], terms)
        difficulty = description[name.replace("intercept", "difficulty", 1)]
        difficulty.formula = Formula.product(-1, {name: 1, length: -0.5})
        difficulty.dual = intercept.dual = intercept.formula = None
        difficulty.units, difficulty.shifts = {}, {}
