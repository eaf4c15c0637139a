"""Rescaling of sampling weights, and the sandwich adjustment."""
