"""Transforms from unconstrained coordinates to the free parameters."""
