"""Times commands and their peers, and prints the medians as rows of a Markdown table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

HEADER = "| Work | faircatch | Peak | Against | Time | Peak | Times faster |\n|---|---|---|---|---|---|---|"
# A command that takes longer is not repeated.
_MAX_REPEAT_SECONDS = 25
# A process inherits its parent's peak RSS, so each command is started by a minimal launcher process.
_LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Measurement:
    """The wall-clock time and the peak resident set size of one run."""

    seconds: float
    megabytes: float


def measure_command(command, *, as_call):
    """Return the Measurement of one run of `command`. With `as_call`, its time is the last number that it prints."""
    environment = os.environ | ({"BENCHMARK_CALL": "1"} if as_call else {})
    with tempfile.TemporaryDirectory() as directory:
        launcher_command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        process = subprocess.run(launcher_command, capture_output=True, text=True, env=environment, cwd=directory)
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stderr}")
    *output_tokens, process_seconds, max_rss = process.stdout.split()
    seconds = float(output_tokens[-1] if as_call else process_seconds)
    rss_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    return Measurement(seconds, int(max_rss) / rss_per_megabyte)


def compare_commands(commands, peers=None, *, repeat_count, as_call=False):
    """Print a table row for each pair of `commands` and `peers`, which both map a title to a command line.

    The `repeat_count` runs are interleaved, so that background load affects all commands equally.
    """
    peers = peers or {}
    measurements = {title: [] for title in commands | peers}
    slow_titles = set()
    for _ in range(repeat_count):
        for title, command in (commands | peers).items():
            if title not in slow_titles:
                start_time = time.perf_counter()
                measurements[title].append(measure_command(command, as_call=as_call))
                if time.perf_counter() - start_time > _MAX_REPEAT_SECONDS:
                    slow_titles.add(title)

    def summarise_runs(title):
        """Return the median seconds of the command `title`, and its time and memory cells."""
        runs = measurements[title]
        seconds = statistics.median(run.seconds for run in runs)
        megabytes = statistics.median(run.megabytes for run in runs)
        suffix = " (one run)" if len(runs) == 1 else ""
        memory_cell = "" if as_call else f"{megabytes:,.0f} MB"
        return seconds, f"{seconds:.{2 if seconds >= 0.1 else 3}f} s{suffix} | {memory_cell}"

    for title in commands:
        seconds, cells = summarise_runs(title)
        comparisons = []
        for peer in peers:
            peer_seconds, peer_cells = summarise_runs(peer)
            comparisons.append(f"{peer} | {peer_cells} | {peer_seconds / seconds:.1f}")
        for comparison in comparisons or [" | | | "]:
            print(f"| {title} | {cells} | {comparison} |", flush=True)
