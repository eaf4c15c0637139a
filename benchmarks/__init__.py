"""Speed beside other samplers (`benchmarks.speed`), and agreement with reference fits."""
