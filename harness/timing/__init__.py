"""Measuring the steps of plain `model.fit`."""
