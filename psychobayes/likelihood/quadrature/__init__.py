"""Marginal likelihoods by quadrature over the latent variables."""
