"""Optimizers and initial points for the search for posterior modes."""
