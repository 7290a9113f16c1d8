"""Runs each command: opens the table, calls the analyses in order, and assembles the result."""
