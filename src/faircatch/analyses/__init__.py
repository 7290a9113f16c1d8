"""Analyses. Each module queries the table for aggregates or samples and returns a result record."""
