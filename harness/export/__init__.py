"""A trained model to take away, and predictions from it."""
