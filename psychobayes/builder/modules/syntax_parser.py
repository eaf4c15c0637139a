"""Reads lavaan's model syntax, and arithmetic on parameters, into plain statements."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from psychobayes.errors import ModelError
from psychobayes.spec.expressions import FUNCTIONS, Expression, evaluate_constant

MAX_NESTING = 32
MAX_MAGNITUDE = 1e20

_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|[#!][^\n]*)
      | (?P<end>[\n;])
      | (?P<number>(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?(?![\w.]))
      | (?P<name>`[^`\n]+`|[\w.]+(\[[^\]\n]*\])?)
      | (?P<text>"[^"\n]*"|'[^'\n]*')
      | (?P<symbol>~\*~|\|~|=\ *~|~~|<~|:=|==|<=|>=|\*\*|\S)""",
    re.VERBOSE,
)
_RELATIONS = ("=~", "~~", "~", "|")
_COMPARISONS = (":=", "==", "<", ">", "<=", ">=")
_UNSUPPORTED = {
    "<~": "formative factors (<~)",
    "~*~": "scaling factors (~*~)",
    "|~": "instruments (|~)",
    "%": "mixture blocks (%)",
}

type Modifier = float | str | None  # a fixed value, a label, "" for the default, or NA


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    column: int
    source: str  # the whole line

    def error(self, problem: str) -> ModelError:
        where = "its end" if self.kind == "end" else repr(self.text)
        pointer = " " * self.column + "^" * max(1, len(self.text) * (self.kind != "end"))
        return ModelError(f"Line {self.line}, at {where}: {problem}\n  {self.source}\n  {pointer}")


@dataclass
class Relation:
    """One ``left operator modifiers*right``. Each modifier has one entry, or one for each group."""

    left: str
    operator: str
    right: str
    token: Token
    between: bool | None = None  # None outside level blocks
    modifiers: list[list[Modifier]] = field(default_factory=list)


@dataclass
class Comparison:
    left: Expression
    operator: str
    right: Expression
    token: Token


def parse(text: str) -> tuple[list[Relation], list[Comparison]]:
    parser = _Parser(text)
    while parser.skip_ends():
        parser.statement()
    return parser.relations, parser.comparisons


def parse_expression(text: str) -> Expression:
    parser = _Parser(text)
    parser.skip_ends()
    expression = parser.sum()
    if parser.skip_ends():
        raise parser.peek().error("expected an operator such as + or *.")
    return expression


class _Parser:
    def __init__(self, text: str) -> None:
        tokens = []
        for number, line in enumerate(text.splitlines() or [""], start=1):
            source = line.expandtabs(1)
            for match in _TOKEN.finditer(line + "\n"):
                kind, found = str(match.lastgroup), match[0]
                if kind != "skip":
                    found = found.replace(" ", "") if kind == "symbol" else found
                    tokens.append(Token(kind, found, number, match.start(), source))
        # A line goes on if it ends with an operator, or if the next begins with one.
        self.tokens: list[Token] = []
        for token in tokens:
            if token.text in ("+", "*", *_RELATIONS, *_COMPARISONS):
                while len(self.tokens) > 1 and self.tokens[-1].text == "\n":
                    self.tokens.pop()
            last = self.tokens[-1] if self.tokens else token
            if not (token.text == "\n" and last.kind == "symbol" and last.text != ")"):
                self.tokens.append(token)
        self.tokens.append(tokens[-1])
        self.position = 0
        self.depth = 0
        self.between: bool | None = None
        self.relations: list[Relation] = []
        self.comparisons: list[Comparison] = []

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self, *texts: str) -> Token | None:
        return self.next() if self.peek().text in texts else None

    def next(self) -> Token:
        token = self.peek()
        self.position += 1
        return token

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise self.peek().error(f"expected {text!r}.")

    def skip_ends(self) -> bool:
        while self.position < len(self.tokens) and self.peek().kind == "end":
            self.position += 1
        return self.position < len(self.tokens)

    def several[T](self, one: Callable[[], T], separator: str) -> list[T]:
        found = [one()]
        while self.take(separator):
            found.append(one())
        return found

    def statement(self) -> None:
        if self.peek(1).text == ":" and self.peek().text in ("level", "group", "class", "block"):
            return self.block()
        ahead = 0
        while (operator := self.peek(ahead)).text not in _RELATIONS + _COMPARISONS:
            if operator.text in _UNSUPPORTED:
                raise operator.error(f"{_UNSUPPORTED[operator.text]} are not supported.")
            if operator.kind == "end" or operator.text == "=":
                culprit = self.peek(1) if operator.kind == "end" else operator
                raise culprit.error("expected one of =~, ~, ~~, |, :=, ==, < or >.")
            ahead += 1
        if operator.text in _COMPARISONS:
            left = self.sum()
            self.expect(operator.text)
            self.comparisons.append(Comparison(left, operator.text, self.sum(), operator))
        else:
            lefts = self.several(self.name, "+")
            self.expect(operator.text)
            for token, right, modifiers in self.several(self.term, "+"):
                self.relations += [
                    Relation(left, operator.text, right, token, self.between, modifiers)
                    for left in lefts
                ]
        if self.peek().kind != "end":
            raise self.peek().error("expected + or the end of the line.")

    def block(self) -> None:
        keyword, _, level = self.next(), self.next(), self.next()
        if keyword.text != "level":
            raise keyword.error(
                "such blocks are not supported. Use pb.Groups, and c(...) by group."
            )
        if level.text not in ("1", "2", "within", "between"):
            raise level.error("a level is 1, 2, within or between.")
        self.between = level.text in ("2", "between")

    def name(self) -> str:
        token = self.next()
        if token.kind != "name":
            raise token.error("expected the name of a variable.")
        if self.peek().text == "(":
            raise token.error(f"{token.text}() is not supported here.")
        return token.text.strip("`")

    def term(self) -> tuple[Token, str, list[list[Modifier]]]:
        modifiers = []
        while self.peek().text in ("-", "(") or self.peek(1).text in ("*", "("):
            modifier = self.modifier()
            if any(entry != "" for entry in modifier):
                modifiers.append(modifier)
            self.expect("*")
        token = self.peek()
        if token.text in ("0", "1"):
            return self.next(), "1", [[0.0]] if token.text == "0" else modifiers
        return token, ":".join(self.several(self.name, ":")), modifiers

    def modifier(self) -> list[Modifier]:
        if self.peek(1).text != "(" or self.peek().kind != "name":
            return [self.entry()]
        function, _ = self.next(), self.next()
        if function.text not in ("c", "label", "start"):
            hint = " Pass priors= to pb.Model." * (function.text == "prior")
            raise function.error(f"the modifier {function.text}() is not supported.{hint}")
        with self.enter_nesting(function):
            arguments = self.several(self.modifier, ",")
        entries = [entry for argument in arguments for entry in argument]
        self.expect(")")
        return [] if function.text == "start" else entries  # starts come from the data

    def entry(self) -> Modifier:
        if opening := self.take("("):
            with self.enter_nesting(opening):
                inner = self.entry()
            self.expect(")")
            return inner
        sign = -1 if self.take("-") else 1
        token = self.next()
        if token.kind == "number":
            return check_magnitude(token, sign * float(token.text))
        if token.kind not in ("name", "text") or sign < 0:
            raise token.error("expected a number, a label or NA.")
        return None if token.text == "NA" else token.text.strip("\"'`").strip()

    @contextmanager
    def enter_nesting(self, token: Token) -> Iterator[None]:
        if self.depth == MAX_NESTING:
            raise token.error(
                f"parentheses, functions, signs and powers can be nested {MAX_NESTING} levels "
                "deep. Define a part of this expression as a quantity of its own."
            )
        self.depth += 1
        yield
        self.depth -= 1

    def sum(self) -> Expression:
        return self.parse_chain(self.product, "+", "-")

    def product(self) -> Expression:
        return self.parse_chain(self.power, "*", "/")

    def parse_chain(self, parse_operand: Callable[[], Expression], *symbols: str) -> Expression:
        """Operands joined by left-associative operators, as one node."""
        first_token = self.peek()
        operands = [parse_operand()]
        operators = []
        while operator := self.take(*symbols):
            operators.append(operator.text)
            operands.append(parse_operand())
            if operator.text == "/" and evaluate_constant(operands[-1]) == 0:
                raise operator.error("this divides by 0.")
        if not operators:
            return operands[0]
        return _check_finite(first_token, ["".join(operators), *operands])

    def power(self) -> Expression:
        if sign := self.take("-", "+"):
            with self.enter_nesting(sign):
                inner = self.power()
            if sign.text == "+":
                return inner
            return ["number", -inner[1]] if inner[0] == "number" else ["*", ["number", -1.0], inner]
        base = self.atom()
        if operator := self.take("^", "**"):
            with self.enter_nesting(operator):
                return _check_finite(operator, ["^", base, self.power()])
        return base

    def atom(self) -> Expression:
        token = self.next()
        if token.kind == "number":
            return _check_finite(token, ["number", float(token.text)])
        if token.kind == "name" and not self.take("("):
            return ["name", token.text.strip("`")]
        if token.text != "(" and token.text not in FUNCTIONS:
            raise token.error(f"expected a number, a parameter, or one of {', '.join(FUNCTIONS)}.")
        with self.enter_nesting(token):
            inner = self.sum()
        self.expect(")")
        return inner if token.text == "(" else _check_finite(token, [token.text, inner])


def check_magnitude(token: Token, value: float) -> float:
    """Keep a fixed value or a bound in a range in which products of its powers stay finite."""
    if value != 0 and not 1 / MAX_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE:
        raise token.error(
            f"a fixed value or bound must be 0, or between {1 / MAX_MAGNITUDE:g} and "
            f"{MAX_MAGNITUDE:g} in magnitude, unlike {value:g}. Use 0, or rescale the variables."
        )
    return value


def _check_finite(token: Token, expression: Expression) -> Expression:
    value = evaluate_constant(expression)
    if value is not None and not math.isfinite(value):
        raise token.error(f"this constant is {value}, but it must be a finite number.")
    return expression
