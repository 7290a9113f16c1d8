"""Local files: atomic writes, checksums, locks and temporary directories."""
