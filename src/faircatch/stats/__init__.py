"""Pure functions that compute estimates, confidence intervals and tests from counts."""
