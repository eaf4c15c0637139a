"""Differential test of maximum likelihood against lavaan, mirt and an independent EM."""
