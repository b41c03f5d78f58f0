"""Everything that needs Keras. Only workers import these modules."""
