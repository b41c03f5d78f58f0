"""Criteria, checks and statistics: pure functions of results."""
