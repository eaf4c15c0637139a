"""Persons, from draws of the parameters."""

from psychobayes.prediction.scoring.classifier import Classifier
from psychobayes.prediction.scoring.scorer import Scorer

__all__ = ["Classifier", "Scorer"]
