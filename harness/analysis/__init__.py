"""Checks, ranking and statistics: pure functions of results."""
