"""The array namespace, compilation settings and parallel execution."""
