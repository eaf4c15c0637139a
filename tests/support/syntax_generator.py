"""A seeded generator of odd but plausible models in lavaan's syntax."""

import numpy as np

import psychobayes as pb

COLUMNS = [f"x{index}" for index in range(1, 10)]
NUMBERS = [
    "0",
    "0",
    "1",
    "1",
    "1",
    "-1",
    "0.5",
    "2",
    "0.99",
    "-0.3",
    "100",
    "1e-8",
    "1e12",
    "1e200",
]
LABELS = ["a", "b", "c"]


def make_data():
    """Continuous scores, a copy of one, three ratings, groups and clusters."""
    data = pb.datasets.load("holzinger_swineford").iloc[::2].reset_index(drop=True)
    ratings = {f"u{k}": data[f"x{k + 3}"].rank(method="first") // 51 for k in (1, 2, 3)}
    incomplete = data.x8.mask(data.index % 9 == 0)
    return data.assign(**ratings, x8=incomplete, copy=data.x1, cluster=data.index // 5)


class SyntaxGenerator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.is_grouped = self.rng.random() < 0.15
        self.variables = []
        self.labels = []

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def draw_entry(self):
        kind = self.rng.random()
        if kind < 0.55:
            return self.choose(NUMBERS)
        if kind < 0.7:
            return self.choose(["NA", "NA", '""'])
        self.labels.append(self.choose(LABELS))
        return self.labels[-1]

    def draw_modifier(self, probability):
        if self.rng.random() > probability:
            return ""
        if self.is_grouped and self.rng.random() < 0.5:
            return f"c({self.draw_entry()}, {self.draw_entry()})*"
        return f"{self.draw_entry()}*"

    def draw_expression(self, depth):
        kind = self.rng.random()
        if depth == 0 or kind < 0.2:
            return self.choose(self.labels * 4 + ["0", "1", "-2", "1000"])
        if kind < 0.45:
            return (
                f"{self.choose(['exp', 'log', 'sqrt', 'abs'])}({self.draw_expression(depth - 1)})"
            )
        symbol = self.choose("+-*/^")
        return f"({self.draw_expression(depth - 1)} {symbol} {self.draw_expression(depth - 1)})"

    def draw_factor(self, name, indicators):
        self.variables += [name, name, *indicators]
        return f"{name} =~ " + " + ".join(self.draw_modifier(0.12) + x for x in indicators)

    def draw_statement(self):
        left = self.choose(self.variables)
        right = self.choose([*self.variables, "x7", "x9", "copy"])
        kind = self.rng.integers(10)
        if kind < 2:
            return f"{left} ~~ {self.draw_modifier(0.9)}{left}"
        if kind < 4:
            return f"{left} ~~ {self.draw_modifier(0.7)}{right}"
        if kind == 4:
            return f"{left} ~ {self.draw_modifier(0.6)}1"
        if kind == 5:
            forward = f"{left} ~ {self.draw_modifier(0.5)}{right}"
            return f"{forward}; {right} ~ {self.draw_modifier(0.7)}{left}"
        if kind == 6:
            return f"{left} ~ {self.draw_modifier(0.3)}{right}:{self.choose(self.variables)}"
        if kind == 7 and self.labels:
            other = self.choose(self.labels + NUMBERS[::2])
            return f"{self.choose(self.labels)} {self.choose(['==', '<', '>'])} {other}"
        return f"{left} ~ {self.draw_modifier(0.4)}{right}"

    def draw_level(self, suffix, first_indicators):
        self.variables = []
        pools = [first_indicators, ["x1", "x2", "x3"], ["x7", "x8", "x9"]]
        lines = []
        for name, pool in zip("fgh", pools[: self.rng.integers(4)]):
            lines.append(self.draw_factor(name + suffix, pool[: self.choose([1, 2, 3, 3, 3, 3])]))
        if len(lines) > 1 and self.rng.random() < 0.15:
            lines.append(self.draw_factor("k" + suffix, [x + suffix for x in "fgh"[: len(lines)]]))
        self.variables = self.variables or COLUMNS[:4]
        return lines + [self.draw_statement() for _ in range(self.rng.integers(1, 4))]

    def draw_modules(self):
        options = {"identify": self.choose(["marker", "variance"])}
        indicators = ["x4", "x5", "x6"]
        if self.rng.random() < 0.15:
            indicators = options["ordered"] = ["u1", "u2", "u3"]
        lines = self.draw_level("", indicators)
        if self.rng.random() < 0.1:
            lines = ["level: 1", *lines, "level: 2", *self.draw_level("b", indicators)]
            options["cluster"] = "cluster"
        if self.rng.random() < 0.3:
            lines.append(f"d := {self.draw_expression(2)}")
        text = "\n".join(lines)
        if "ordered" in options:
            options["ordered"] = [name for name in indicators if name in text]
        groups = [pb.Groups("school", self.choose(["configural", "scalar"]))]
        return text, options, groups if self.is_grouped else []
