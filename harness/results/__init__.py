"""What a run found, whether each trial converged, and how that is saved."""
