"""y as a column for bounds, shifts, tipping points and plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, logit

from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    plots,
    shift_imputations,
    tipping_point,
)

RNG = np.random.default_rng(0)
X = pd.DataFrame({"arm": np.tile([0, 1], 200), "baseline": RNG.normal(size=400)})
IS_DROPOUT, IS_TREATED = RNG.random(400) < 0.4, X["arm"] == 1
SCORE = (X["arm"] + RNG.normal(size=400)).rename("score")


def impute(y, formula="arm", **options):
    imputer = InteractionCompatibleImputer(formula, random_state=0, **options)
    return imputer.fit_impute(X, y.mask(IS_DROPOUT))


def get_draws(imputations, rows=True):
    return np.array([y[IS_DROPOUT & rows] for y in imputations.outcomes], dtype=float)


@pytest.fixture(scope="module")
def imputations():
    return impute(SCORE)


@pytest.mark.parametrize("name", ["score", "y"])
def test_shift_of_one_arm_moves_the_effect_by_its_dropout_rate(imputations, name):
    shifted = shift_imputations(imputations, name, -2, rows=IS_TREATED)
    change = shifted.pool().params - imputations.pool().params
    assert_allclose(change, [0, -2 * IS_DROPOUT[IS_TREATED].mean()], atol=1e-10)


def test_interval_reaches_zero_at_the_tipping_point(imputations):
    result = tipping_point(imputations, "score", "arm", [-1, -4], rows=IS_TREATED)
    shifted = shift_imputations(imputations, "score", result.below, rows=IS_TREATED)
    assert_allclose(shifted.pool().conf_int().loc["arm", "lower"], 0, atol=1e-4)


def test_binary_outcome_is_shifted_in_log_odds_and_its_category_is_printed():
    imputations = impute((SCORE > 0.5).map({True: "well", False: "ill"}))
    shifted = shift_imputations(imputations, "score", -1.0, rows=IS_TREATED)
    before, after = (
        np.mean([y[IS_DROPOUT & IS_TREATED] == "well" for y in each.outcomes])
        for each in (imputations, shifted)
    )
    assert_allclose(after, expit(logit(before) - 1), atol=0.04)
    assert "P(score = 'well')" in repr(tipping_point(imputations, "score", "arm", [-1]))


def test_shifted_counts_stay_counts():
    imputations = impute(pd.Series(np.random.default_rng(1).poisson(2, 400)), family="poisson")
    assert_allclose(
        (get_draws(shift_imputations(imputations, "y", 0.3)) - get_draws(imputations)).mean(),
        0.3,
        atol=0.04,
    )
    lowered = get_draws(shift_imputations(imputations, "y", -1.5))
    assert lowered.min() == 0 and not (lowered % 1).any()


def test_draws_are_truncated_to_the_bounds_and_shifts_are_clipped():
    y = SCORE.abs()
    imputations = impute(y, bounds={"score": (0, None)}, robust=False)
    observed = y[~IS_DROPOUT & ~IS_TREATED]
    draws = get_draws(imputations, ~IS_TREATED)
    sd = np.sqrt(y[~IS_DROPOUT].groupby(X["arm"]).var().mean())
    expected = stats.truncnorm(-observed.mean() / sd, np.inf, observed.mean(), sd)
    assert draws.min() > 0
    assert_allclose(draws.mean(), expected.mean(), atol=0.08)
    assert get_draws(shift_imputations(imputations, "score", -1)).min() == 0


def test_baseline_imputer_bounds_the_outcome():
    y = SCORE.clip(-1, 2).mask(IS_DROPOUT)
    draws = get_draws(
        AdditiveBaselineImputer(bounds={"y": (-1, 2)}, random_state=0).fit_impute(X, y)
    )
    assert draws.min() >= -1 and draws.max() <= 2


@pytest.mark.parametrize(
    ("y", "message"), [(SCORE, "outside its bounds"), (1.0 * (SCORE > 0), "numeric or count")]
)
def test_invalid_outcome_bounds_raise(y, message):
    with pytest.raises(ValueError, match=message):
        impute(y, bounds={"score": (0, 9)})


def test_outcome_is_plotted_by_arm(imputations):
    ax = plots.observed_imputed(imputations, "score", by="arm", ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1"]
    assert_array_equal(ax.lines[3].get_xdata(), [np.median(get_draws(imputations, IS_TREATED))])
    with pytest.raises(ValueError, match="'score' is y"):
        plots.conditional(imputations, "score")


def test_forest_draws_ratios_on_a_log_axis():
    pooled = impute(1.0 * (SCORE > 0.5), "arm + baseline").pool()
    ax = plots.forest(pooled, exponentiate=True, labels={"arm": "Treated"}, ax=Figure().subplots())
    limits = [lines.get_segments()[0][:, 0] for lines in ax.collections]
    assert_allclose(limits, np.exp(pooled.conf_int().iloc[1:]))
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Odds ratio (log scale)")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Treated", "baseline"]
    assert f"{np.exp(pooled.params['arm']):.2f} (" in ax.texts[0].get_text()
    ratio = pooled.estimate_marginal_effect("arm", "ratio")
    assert_allclose(plots.forest(ratio, ax=Figure().subplots()).lines[0].get_xdata(), ratio.params)
