"""Feature selection, translation of feature expressions, and category encoding."""
