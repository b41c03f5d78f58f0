"""Reading, splitting and scaling data, and warning of its faults."""
