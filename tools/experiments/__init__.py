"""Training runs and evaluations that produce the scores in `results/` and `zoo/`."""
