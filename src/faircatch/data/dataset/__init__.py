"""The audited rows, with their labels, groups and features."""
