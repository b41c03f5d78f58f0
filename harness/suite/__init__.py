"""TOML, to a validated suite, to cells and trials."""
