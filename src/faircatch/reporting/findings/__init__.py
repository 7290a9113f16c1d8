"""Derives the findings, the summary and the regulation map from result records."""
