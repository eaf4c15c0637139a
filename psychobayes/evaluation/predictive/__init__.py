"""Predictive checks: replicated data and discrepancy measures."""
