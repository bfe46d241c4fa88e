"""The bulk effective sample size of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from compatimpute._typing import Array


def compute_effective_size(draws: Array) -> Array:
    """Return the effective sample size of each quantity in (sweeps, chains, quantities) draws."""
    length, quantity_count = len(draws) // 2, draws.shape[2]
    split = np.concatenate([draws[:length], draws[-length:]], axis=1)
    draw_count = length * split.shape[1]
    ranks = rankdata(split.reshape(draw_count, quantity_count), axis=0).reshape(split.shape)
    scores = ndtri((ranks - 3 / 8) / (draw_count + 1 / 4))

    chain_means = scores.mean(axis=0)
    power = np.abs(np.fft.rfft(scores - chain_means, 2 * length, axis=0)) ** 2
    autocovariance = np.fft.irfft(power.mean(axis=1), axis=0)[:length] / length
    within = autocovariance[0] * length / (length - 1)
    total = autocovariance[0] + chain_means.var(axis=0, ddof=1)
    is_constant = np.ptp(ranks, axis=(0, 1)) == 0
    correlation = 1 - (within - autocovariance) / np.where(is_constant, 1, total)
    correlation[0] = 1

    # Geyer's initial monotone sequence: add pairs of lags until a pair's sum is not positive.
    pair_count = max((length - 3) // 2, 0)
    pairs = correlation[: 2 * pair_count].reshape(pair_count, 2, quantity_count).sum(axis=1)
    pairs = np.maximum(np.minimum.accumulate(pairs, axis=0), 0)
    next_lag = correlation[2 * np.count_nonzero(pairs, axis=0), np.arange(quantity_count)]
    autocorrelation_time = 2 * pairs.sum(axis=0) - 1 + np.maximum(next_lag, 0)
    autocorrelation_time = np.maximum(autocorrelation_time, 1 / np.log10(draw_count))
    return draw_count / np.where(is_constant, 1, autocorrelation_time)
