"""The two ways to train a trial, and the record that both keep."""
