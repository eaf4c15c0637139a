"""`Fit` and `Estimate`, with their summaries, storage, report and plots."""
