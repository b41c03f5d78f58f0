"""The stages of a run in the parent process: prepare, train, time and publish."""
