"""Hamiltonian Monte Carlo: transition kernels, chains and warm-up."""
