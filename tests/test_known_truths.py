"""Runs a few seeds of each design. benchmarks/calibration.py runs enough seeds to measure the error rates."""

import designs
import numpy as np
import pytest
from planted import audit_counts


@pytest.mark.slow
@pytest.mark.parametrize("generate", designs.WRONG_VERDICTS, ids=lambda generate: generate.__name__)
def test_wrong_verdict_count_is_within_tolerance(generate):
    verdicts = [designs.audit_design(generate, seed).verdict for seed in range(3)]
    assert sum(verdict in designs.WRONG_VERDICTS[generate] for verdict in verdicts) <= ("limit" in generate.__name__)


def test_small_group_is_reported_and_does_not_block_pass():
    large_group = (1_600, 400, 2_000, 50_000)
    result = audit_counts({"a": large_group, "b": large_group, "c": (0, 1, 0, 1)})
    assert (result.verdict, list(result.fairness["g"].not_judged)) == ("pass", ["c"])
    assert "Too small to judge: c in g" in result.summary.headline
    assert audit_counts({"a": large_group, "b": large_group, "c": (0, 30, 2, 50)}).verdict == "fail"


@pytest.mark.slow
def test_fair_model_passes_with_300_frauds_per_group():
    verdicts = [
        designs.run_recall_check(designs.generate_fair_decisions(np.random.default_rng(seed), 2, 300)).verdict
        for seed in range(30)
    ]
    assert verdicts.count("pass") >= 20


@pytest.mark.slow
def test_fair_model_usually_passes_at_advised_sample_size():
    verdicts = list(filter(None, (designs.recheck_with_advised_sample(seed, 2, 60) for seed in range(25))))
    assert verdicts.count("pass") >= 0.65 * len(verdicts) > 10
