"""Closed-form marginal likelihoods of linear Gaussian models."""
