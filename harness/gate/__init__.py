"""The pull-request gate: the `compare` command, and measuring two versions on one machine."""
