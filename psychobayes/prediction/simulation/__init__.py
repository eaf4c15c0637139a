"""Data from parameters, and parameters from the prior."""

from psychobayes.prediction.simulation.responses import Simulation, needed_columns, simulate

__all__ = ["Simulation", "needed_columns", "simulate"]
