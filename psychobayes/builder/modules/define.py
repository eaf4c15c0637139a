"""`Define`: quantities that are computed from each draw."""

import heapq
from graphlib import CycleError, TopologicalSorter

from psychobayes.builder.base import Draft, Module, as_name
from psychobayes.builder.modules.syntax_parser import parse_expression
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Parameter
from psychobayes.spec.expressions import Expression, names_in, substituted
from psychobayes.spec.parameters import CORRELATIONS, COVARIANCES, MEANS, PATHS, VARIANCES


class Define(Module):
    """A function of parameters, such as an indirect effect (Yuan & MacKinnon 2009).

    The expression may use ``+ - * / ^``, ``exp``, ``log``, ``sqrt`` and ``abs``, nested at most
    32 levels deep. It may name other defined quantities, in any order.

    >>> indirect = Define("indirect", "coefficient[m, x] * coefficient[y, m]")
    """

    def __init__(self, name: str, expression: str) -> None:
        self.quantity = as_name(name, "The first argument of Define")
        self.expression = parse_expression(as_name(expression, "The second argument of Define"))

    def order(self, draft: Draft) -> None:
        draft.structure.definitions.append((self.quantity, self.expression))


def write_definitions(draft: Draft) -> None:
    """Add a parameter for each defined quantity, after those that its expression refers to.

    A reference to another definition stays a name, so the size is linear in that of the text.
    """
    description = draft.description
    if not draft.structure.definitions:
        return
    reserved_names = {parameter.kind for parameter in description}
    reserved_names.update(description.latents, ("chain", "draw"))
    reserved_names.update(PATHS, MEANS, VARIANCES, COVARIANCES, CORRELATIONS)
    expressions: dict[str, Expression] = {}
    for name, expression in draft.structure.definitions:
        if name in expressions:
            raise ModelError(f"The quantity {name!r} is defined twice. Rename or remove one.")
        is_identifier = name.replace(".", "").isidentifier() and not name.startswith("_")
        if name in reserved_names or not is_identifier:
            raise ModelError(f"A defined quantity cannot be called {name!r}. Choose another name.")
        expressions[name] = expression
    selector = description.selector()

    def resolve_name(name: str) -> Expression:
        if name in expressions:
            return ["name", name]
        first, *rest = selector.rows(name)
        if name in description.parameters:
            return ["name", name]
        if rest:
            raise ModelError(f"{name!r} could be {first.name} or {rest[0].name}. Name one.")
        return ["name", first.name]

    for name in _sort_definitions(expressions):
        expression = substituted(expressions[name], resolve_name)
        description.add(Parameter(name, derived=True, expression=expression))


def _sort_definitions(expressions: dict[str, Expression]) -> list[str]:
    """Sort the names topologically, and otherwise keep their order."""
    names = list(expressions)
    indices = {name: index for index, name in enumerate(names)}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for name, expression in expressions.items():
        sorter.add(indices[name], *(indices[x] for x in names_in(expression) if x in indices))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = listing(names[index] for index in error.args[1][1:])
        raise ModelError(
            f"The definition of {cycle} is circular. Define each from other parameters."
        ) from None
    ready: list[int] = []
    sorted_names = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        index = heapq.heappop(ready)
        sorter.done(index)
        sorted_names.append(names[index])
    return sorted_names
