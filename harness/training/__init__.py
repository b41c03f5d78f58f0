"""Building and training models in workers. `calls`, `plan` and `start_up` serve the parent too."""
