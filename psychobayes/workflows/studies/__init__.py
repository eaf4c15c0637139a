"""Simulation studies: your own, of recovery, and of calibration."""

from psychobayes.workflows.studies.calibration import Calibration, calibration
from psychobayes.workflows.studies.recovery import Recovery, recovery
from psychobayes.workflows.studies.results import Study
from psychobayes.workflows.studies.runner import run

__all__ = ["Calibration", "Recovery", "Study", "calibration", "recovery", "run"]
