"""Population estimates from plausible values."""

from psychobayes.workflows.survey.design import Survey
from psychobayes.workflows.survey.pooling import pool

__all__ = ["Survey", "pool"]
