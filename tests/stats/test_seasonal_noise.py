import numpy as np
from pytest import approx

from faircatch.stats.overdispersion import WindowCounts
from faircatch.stats.seasonal_noise import SeasonalNoiseModel


def test_filter_forecast_matches_gaussian_conditioning():
    generator = np.random.default_rng(0)
    trials = generator.poisson(80, (1, 20)).astype(float)
    trials[0, 5] = 0
    events = generator.binomial(trials.astype(int), 0.3).astype(float)
    numbers = np.r_[0:12, 15:23]
    model = SeasonalNoiseModel(WindowCounts(events, trials, np.ones((1, 20)), np.ones((1, 20))), 12, numbers, 52)
    model._filter_until(19)
    means, _ = model._forecast_windows(0, 19, np.array([3]), np.array([[16]]), np.zeros(1))

    point = 77
    autocorrelation, ar_variance, white_variance = (values[point] for values in model._grid[:3])
    assert ar_variance > 0
    lags = np.abs(numbers[:, None] - numbers)
    covariance = 1e6 + 0.2**2 * np.cos(2 * np.pi * lags / 52) + ar_variance * autocorrelation**lags
    observed = np.flatnonzero(trials[0, :17])
    noise = np.diag(white_variance + 1 / model._precisions[0, observed])
    solution = np.linalg.solve(covariance[np.ix_(observed, observed)] + noise, model._columns[3, 0, observed])
    expected = np.average(covariance[17:, observed] @ solution, weights=trials[0, 17:])
    assert means[0, 0, 0, point] == approx(expected, abs=1e-6)
