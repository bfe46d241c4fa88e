"""What `max_iter`, `n_iter_` and the thinning interval guarantee."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from compatimpute import InteractionCompatibleImputer
from compatimpute.datasets import make_interaction
from compatimpute.mcmc import chain_group
from tests.scenarios import simulate_product


@pytest.fixture
def sweep_log(monkeypatch):
    """Return a list that gets one entry for each sweep."""
    log, run_sweep = [], chain_group.run_sweep
    monkeypatch.setattr(chain_group, "run_sweep", lambda *args: log.append(1) or run_sweep(*args))
    return log


def test_n_iter_counts_the_sweeps_of_every_selection_round(sweep_log):
    X, y = simulate_product(1000, np.random.default_rng(0), shape="mean quadratic in z")
    imputer = InteractionCompatibleImputer("x * z", random_state=0).fit(X, y)
    assert imputer.predictors_["x"] == "flexible"
    assert imputer.n_iter_ == len(sweep_log)


@pytest.mark.parametrize(("row_count", "max_iter"), [(500, 1), (500, 5), (500, 20), (10_500, 9)])
def test_max_iter_bounds_all_sweeps_and_the_warning_names_the_column(
    row_count, max_iter, sweep_log
):
    X, y = simulate_product(row_count, np.random.default_rng(0), shape="mean quadratic in z")
    imputer = InteractionCompatibleImputer("x * z", max_iter=max_iter, random_state=0)
    with pytest.warns(ConvergenceWarning, match=f"of 'x' .* max_iter={max_iter} ") as caught:
        (trace,) = imputer.fit_impute(X, y, 2).origin.traces
    assert "diagnose" not in str(caught[0].message)
    assert imputer.n_iter_ == len(sweep_log) == max_iter
    assert trace.stop_reason == "max_iter"


def test_successive_imputations_of_one_chain_are_nearly_uncorrelated():
    X, y = make_interaction(500, missing_fraction=0.4, random_state=0)
    imputations = InteractionCompatibleImputer("x * z", random_state=0).fit_impute(X, y, 2000)
    chain_count = imputations.origin.traces[0].values.shape[1]
    means = imputations.completions.imputed_values.mean(axis=1)
    # The Monte Carlo error is 0.022.
    assert np.corrcoef(means[chain_count:], means[:-chain_count])[0, 1] < 0.1
