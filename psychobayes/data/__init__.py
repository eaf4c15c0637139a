"""From frames to coded responses."""

from psychobayes.data.coding import MAX_CATEGORIES, Coding, infer_codings
from psychobayes.data.encoded_data import MISSING, Reading, Sample
from psychobayes.data.responses import Responses, as_responses
from psychobayes.data.variables import Grouping, Measure, Part

__all__ = [
    "MAX_CATEGORIES",
    "MISSING",
    "Coding",
    "Grouping",
    "Measure",
    "Part",
    "Reading",
    "Responses",
    "Sample",
    "as_responses",
    "infer_codings",
]
