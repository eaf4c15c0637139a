"""The posterior density, optimization, samplers and convergence diagnostics."""
