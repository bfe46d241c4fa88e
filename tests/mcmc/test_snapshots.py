"""Imputations are taken from the converged sweeps, and balanced on the analysis model's scores."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compatimpute import InteractionCompatibleImputer
from compatimpute.datasets import make_interaction
from compatimpute.mcmc import chain_group
from compatimpute.mcmc.snapshots import is_snapshot_kept, select_balanced_subset


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(total=st.integers(16, 3000))
def test_kept_sweeps_are_few_late_and_were_kept_before(total):
    kept = [count for count in range(1, total + 1) if is_snapshot_kept(count, total)]
    assert 2 <= len(kept) <= 4 and kept[0] >= total / 2 and np.diff(kept).min() >= 4
    assert all(is_snapshot_kept(count, run) for count in kept for run in range(count, total))


@pytest.mark.parametrize("dimension", [1, 4, 30])
@pytest.mark.parametrize("distribution", ["standard_normal", "standard_exponential"])
def test_balanced_subset_has_a_precise_mean_and_an_unbiased_variance(dimension, distribution):
    samples = getattr(np.random.default_rng(0), distribution)(
        (4000 // dimension + 200, 15, dimension)
    )
    subsets = np.array([sample[select_balanced_subset(sample, 5)] for sample in samples])
    assert subsets.mean(axis=1).var() < (0.16 if dimension == 30 else 0.1)  # 0.2 if unbalanced
    assert subsets.var(axis=1, ddof=1).mean() == pytest.approx(1, abs=0.15)


def test_single_imputation_is_not_selected():
    assert select_balanced_subset(np.array([[0.0], [-5.0], [5.0]]), 1).tolist() == [2]


def test_balance_reduces_monte_carlo_error_and_keeps_standard_errors(monkeypatch):
    X, y = make_interaction(300, random_state=0)

    def pool_under_many_seeds():
        imputers = (InteractionCompatibleImputer("x * z", random_state=s) for s in range(30))
        fits = [imputer.fit_impute(X, y, 5).pool() for imputer in imputers]
        return np.var([fit.params for fit in fits], axis=0), np.mean([fit.bse for fit in fits], 0)

    balanced_variance, balanced_errors = pool_under_many_seeds()
    monkeypatch.setattr(chain_group, "select_balanced_subset", lambda _, count: np.arange(count))
    variance, errors = pool_under_many_seeds()
    assert np.mean(balanced_variance / variance) < 0.8
    assert np.mean(balanced_errors / errors) == pytest.approx(1, abs=0.08)
