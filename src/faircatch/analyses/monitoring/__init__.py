"""Monitors a deployed model by comparing each period with a reference."""
