"""Figures. Matplotlib is imported only when one is drawn."""

from psychobayes.results.plots.items import Plots

__all__ = ["Plots"]
