import numpy as np
import pytest

from faircatch.stats.change_detection import MAX_WINDOW_LENGTH, RateHistory
from faircatch.stats.change_screening import WindowScreen

ALPHA = 1e-7
REFERENCE_COUNT = 28


def generate_history(mean_trials, weekdays=None):
    """Return 200 series with the same trials in 56 periods, whose rates change by varied amounts after 42."""
    generator = np.random.default_rng(0)
    trials = np.broadcast_to(generator.poisson(mean_trials, 56), (200, 56))
    log_odds = generator.normal(0, 3, (200, 1)) + generator.normal(0, 2.5, (200, 1)) * (np.arange(56) >= 42)
    events = generator.binomial(trials, 1 / (1 + np.exp(-log_odds))).astype(float)
    products = np.zeros((*events.shape, MAX_WINDOW_LENGTH))
    return RateHistory(events, trials.astype(float), products, np.zeros(200), REFERENCE_COUNT, weekdays)


@pytest.mark.parametrize("mean_trials", [2, 30, 2_000])
def test_screen_retains_every_significant_series(mean_trials):
    history = generate_history(mean_trials)
    is_one_sided = np.arange(200) % 2 == 0
    effects = np.where(is_one_sided[:, None, None], history.rate_change, np.abs(history.rate_change))
    significant_indexes = np.flatnonzero(history.compute_excess(effects >= 0.1, ALPHA).any((1, 2)))
    screen = WindowScreen(history.trials[0], REFERENCE_COUNT, ALPHA)
    retained_indexes = screen.find_series(history.events, np.full(200, 0.1), is_one_sided)
    assert len(significant_indexes) > 0
    assert set(significant_indexes) <= set(retained_indexes)
    assert len(retained_indexes) < 100


@pytest.mark.parametrize("trials", [np.arange(56) % 7 == 0, np.arange(56) >= 28, np.arange(56) < 28])
def test_screen_has_no_windows_without_enough_trials(trials):
    assert not WindowScreen(trials.astype(float), REFERENCE_COUNT, ALPHA).has_windows


def test_selected_series_have_the_same_excess_as_in_the_full_history():
    history = generate_history(30, weekdays=np.arange(56) % 7)
    is_candidate = np.ones(history.rate_change.shape, bool)
    indexes = np.arange(3, 200, 17)
    expected = history.compute_excess(is_candidate, ALPHA)[indexes]
    assert expected.any()
    assert history.select_series(indexes).compute_excess(is_candidate[indexes], ALPHA) == pytest.approx(expected)
