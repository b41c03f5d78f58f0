"""Reading data, splitting it and preprocessing it."""
