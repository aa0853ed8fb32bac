"""The evaluator, with its objectives, metrics, baselines and protocols."""
