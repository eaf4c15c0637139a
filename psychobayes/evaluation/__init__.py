"""What is computed to judge a fit. Each function takes the `Scorer` that holds its draws."""
