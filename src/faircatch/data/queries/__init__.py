"""The SQL queries of the analyses: folds, samples, counts and ranking metrics."""
