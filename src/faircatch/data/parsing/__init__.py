"""Type inference, and parsing of cells as numbers, times, text and labels."""
