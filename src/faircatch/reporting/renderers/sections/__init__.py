"""Builds the tables and charts (exhibits) of each report section from result records."""
