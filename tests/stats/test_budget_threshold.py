"""`find_threshold` on samples large enough that it may sort only the top scores."""

import numpy as np
import pytest

from faircatch.stats.thresholds import find_threshold


@pytest.mark.parametrize("alert_share", [0.001, 0.1, 0.125, 0.13, 0.9])
@pytest.mark.parametrize("decimals", [1, 8])
def test_threshold_is_the_highest_score_that_spends_the_budget(alert_share, decimals):
    generator = np.random.default_rng(0)
    scores = generator.normal(size=20_000).round(decimals)
    weights = generator.exponential(size=20_000)
    budget = alert_share * weights.sum()
    threshold = find_threshold(scores, weights, budget)
    assert weights[scores > threshold].sum() < budget <= weights[scores >= threshold].sum()
