"""The factor models that every contestant fits. A factor's first item is its marker."""

from dataclasses import dataclass

type Pair = tuple[str, str]


@dataclass(frozen=True)
class LinearModel:
    dataset: str
    factors: dict[str, list[str]]
    change: Pair  # the residual covariance that a user might try next
    paths: tuple[Pair, ...] = ()  # outcome and predictor; without any, the factors correlate
    covariances: tuple[Pair, ...] = ()

    @property
    def items(self) -> list[str]:
        return [item for items in self.factors.values() for item in items]

    def syntax(self, *more_covariances: Pair) -> str:
        lines = [f"{factor} =~ {' + '.join(items)}" for factor, items in self.factors.items()]
        lines += [f"{outcome} ~ {predictor}" for outcome, predictor in self.paths]
        lines += [f"{a} ~~ {b}" for a, b in self.covariances + more_covariances]
        return "\n".join(lines)


MODELS = {
    "cfa": LinearModel(
        "holzinger_swineford",
        {"visual": ["x1", "x2", "x3"], "textual": ["x4", "x5", "x6"], "speed": ["x7", "x8", "x9"]},
        change=("x2", "x7"),
    ),
    "sem": LinearModel(
        "political_democracy",
        {
            "ind60": ["x1", "x2", "x3"],
            "dem60": ["y1", "y2", "y3", "y4"],
            "dem65": ["y5", "y6", "y7", "y8"],
        },
        change=("y1", "y3"),
        paths=(("dem60", "ind60"), ("dem65", "ind60"), ("dem65", "dem60")),
        covariances=(
            ("y1", "y5"),
            ("y2", "y4"),
            ("y2", "y6"),
            ("y3", "y7"),
            ("y4", "y8"),
            ("y6", "y8"),
        ),
    ),
}
