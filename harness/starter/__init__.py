"""`harness init`: a first suite for the user's own data."""
