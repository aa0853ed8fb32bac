"""A predictor trains and runs one kind of head. A model's recipe selects it for a task."""
