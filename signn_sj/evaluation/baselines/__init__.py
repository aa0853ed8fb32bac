"""The simple predictors that every score is reported beside."""
