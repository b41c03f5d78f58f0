"""The user's Python code in a worker: its sources, its state, and what it reads."""
