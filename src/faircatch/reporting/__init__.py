"""Result classes, their findings, and their renderers."""
