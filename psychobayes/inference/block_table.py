"""The table of a sampler's parameter blocks and their updates."""

import pandas as pd


def scheme_table(blocks: list[dict[str, str]]) -> pd.DataFrame:
    return pd.DataFrame(blocks, columns=["block", "update", "why"]).set_index("block")
