"""Remedies: model changes that are evaluated on held-out rows, at the baseline's alert count."""
