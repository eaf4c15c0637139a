"""Arithmetic on parameters, as nested lists. Nothing is ever run as code.

A node is ``["number", value]``, ``["name", text]``, ``[function, operand]`` or
``[operators, *operands]``. ``operators`` has one character for each operand after the first, and
they apply from left to right: ``["-+", a, b, c]`` is ``a - b + c``. The depth of a sum or product
is therefore independent of its length.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from psychobayes._util.arrays import NUMPY, Namespace, Tensor
from psychobayes.spec.parameters import Parameter

type Expression = list[Any]

FUNCTIONS = ("exp", "log", "sqrt", "abs")
_LEAVES = ("number", "name")
_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}


def evaluate(xp: Namespace, expression: Expression, value: Callable[[str], Tensor]) -> Tensor:
    """Evaluate with IEEE arithmetic, in which an undefined result is NaN or infinite."""
    head, *operands = expression
    if head == "name":
        return value(operands[0])
    if head == "number":
        return np.float64(operands[0])
    result, *arguments = [evaluate(xp, operand, value) for operand in operands]
    with np.errstate(all="ignore"):
        if head in FUNCTIONS:
            return getattr(xp, head)(result)
        for symbol, argument in zip(head, arguments):
            result = _OPERATORS[symbol](result, argument)
    return result


def evaluate_constant(expression: Expression) -> float | None:
    """Return the value of an expression without parameters, and None for any other."""
    if names_in(expression):
        return None
    return float(evaluate(NUMPY, expression, float))


def evaluate_definitions(
    xp: Namespace, parameters: Iterable[Parameter], get_value: Callable[[str], Tensor]
) -> dict[str, Tensor]:
    """Evaluate each defined quantity once. Each must follow the definitions that it refers to."""
    results: dict[str, Tensor] = {}

    def get_operand(name: str) -> Tensor:
        return results[name] if name in results else get_value(name)

    for parameter in parameters:
        if parameter.expression is not None:
            results[parameter.name] = evaluate(xp, parameter.expression, get_operand)
    return results


def substituted(expression: Expression, replace: Callable[[str], Expression]) -> Expression:
    head, *operands = expression
    if head in _LEAVES:
        return replace(operands[0]) if head == "name" else expression
    return [head, *(substituted(operand, replace) for operand in operands)]


def names_in(expression: Expression) -> list[str]:
    head, *operands = expression
    if head in _LEAVES:
        return operands if head == "name" else []
    return [name for operand in operands for name in names_in(operand)]


def spell(expression: Expression) -> str:
    head, *operands = expression
    if head in _LEAVES:
        return operands[0] if head == "name" else f"{operands[0]:g}"
    if head in FUNCTIONS:
        return f"{head}({spell(operands[0])})"
    first, *rest = [spell(x) if x[0] in _LEAVES + FUNCTIONS else f"({spell(x)})" for x in operands]
    return first + "".join(f" {symbol} {text}" for symbol, text in zip(head, rest))
