"""Results as Markdown, figures and CSV."""
