"""Model training, scoring, SHAP values and serialization."""
