"""Typed, immutable records: the contents of the result document."""
