"""One generated model, with its data."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

import psychobayes as pb


@dataclass(frozen=True)
class Case:
    design: str
    data: pd.DataFrame
    modules: list[Any]
    peer_options: dict[str, Any]  # what the peer needs to fit the same model

    def build_model(self) -> pb.Model:
        return pb.Model(self.data, *self.modules)
