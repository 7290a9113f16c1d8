"""The audit spec: its TOML model, options, feature lineage and presets."""
