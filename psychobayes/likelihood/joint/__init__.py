"""The joint density of the data and the latent variables."""
