"""Distributions of discrete latent variables."""
