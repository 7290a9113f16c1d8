"""Measures the monitor's false alarms and delays under autocorrelated noise and an annual cycle.

Usage: python benchmarks/monitor_noise.py [SEED_COUNT]
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import noisy_logs

# No test uses these seeds.
FIRST_SEED = 8_000


def run_seeds(config, seed_count):
    """Yield the monitoring result of `seed_count` logs of `config`."""
    for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
        yield config.run_monitor(config.generate_rows(seed))


def measure_monitor_noise(seed_count=100):
    """Yield a title and the measured figure for each unchanged and each changed design."""
    for title, config in noisy_logs.UNCHANGED_LOGS.items():
        outcomes = [
            (bool(result.alarms), bool(result.monitoring.unconfirmed_changes))
            for result in run_seeds(config, seed_count)
        ]
        alarm_count, unconfirmed_count = np.sum(outcomes, axis=0)
        figure = f"an alarm in {alarm_count} of {seed_count} years; {unconfirmed_count} end with an unconfirmed change"
        yield f"Nothing changed: {title}", figure
    for title, config in noisy_logs.CHANGED_LOGS.items():
        delays = [noisy_logs.measure_recall_delay(config, result.alarms) for result in run_seeds(config, seed_count)]
        figure = f"median {np.median(delays):g} weeks, the first included; found in {np.isfinite(delays).sum()}"
        yield f"Changed: {title}", f"{figure} of {seed_count}"


if __name__ == "__main__":
    for title, figure in measure_monitor_noise(*map(int, sys.argv[1:])):
        print(f"| {title} | {figure} |", flush=True)
