"""Building a suite's model, and learning what it takes and gives."""
