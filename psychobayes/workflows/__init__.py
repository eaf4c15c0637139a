"""Analyses of several fits: comparisons, invariance, studies and survey pooling."""
