"""Pooling of other libraries' fits."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

from compatimpute.analysis import pool
from tests.analysis.helpers import get_tables, make_completions, make_data, pool_completions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, OUTCOMES = make_data()
FITTERS = {
    "gaussian": lambda X, y: sm.OLS(y, sm.add_constant(X)).fit(),
    "binomial": lambda X, y: sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-12),
    "ordinal": lambda X, y: OrderedModel(y, X, distr="logit").fit(method="newton", disp=False),
    "multinomial": lambda X, y: sm.MNLogit(y, sm.add_constant(X)).fit(disp=False),
    "cox": lambda X, y: sm.PHReg(y[:, 0], X, y[:, 1], ties="efron").fit(),
}


def make_fit(params, cov=None):
    return SimpleNamespace(
        params=params, cov_params=lambda: np.eye(len(params)) if cov is None else cov
    )


@pytest.mark.parametrize("family", FITTERS)
def test_statsmodels_fits_match_builtin_families(family):
    completions = make_completions(X[["x", "z"]], OUTCOMES[family])
    actual = pool_completions(completions, "x + z", family)
    orders = [["x", "z"], ["z", "x"]] * 2
    reference = pool(
        FITTERS[family](completions.build_frame(i)[order], completions.build_y(i))
        for i, order in enumerate(orders)
    )
    slopes = [name for name in actual.params.index if name[0] in "xz"]
    assert_allclose(reference.params[slopes], actual.params[slopes], rtol=1e-4)
    cov = [pooled.cov_params().loc[slopes, slopes] for pooled in (reference, actual)]
    assert_allclose(*cov, rtol=1e-3)
    assert_allclose(reference.test("x").statistic, actual.test("x").statistic, rtol=1e-3)


def test_a_table_of_parameters_without_labels_is_read_equation_by_equation():
    completions = make_completions(X[["x", "z"]], OUTCOMES["multinomial"])
    fit = FITTERS["multinomial"]
    reference = pool(fit(completions.build_matrix(i), completions.build_y(i)) for i in range(4))
    assert list(reference.params.index[:4]) == ["const[1]", "x1[1]", "x2[1]", "const[2]"]
    assert_allclose(
        reference.summary(), pool_completions(completions, "x + z").summary(), rtol=1e-4
    )


def test_duck_typed_fits_are_accepted():
    pooled = pool([make_fit([1.0, 5.0]), make_fit([3.0, 5.0])])
    assert_allclose(pooled.params, [2, 5])
    assert_allclose(pooled.bse, [2, 1])
    assert_allclose(pooled.df, [16 / 9, np.inf])
    assert_allclose(pooled.conf_int().loc["x1"], [5 - 1.959964, 5 + 1.959964])


def test_a_covariance_in_another_order_is_matched_by_name():
    cov = pd.DataFrame(np.diag([4.0, 9.0]), ["b", "a"], ["b", "a"])
    assert_allclose(pool([make_fit(pd.Series({"a": 1.0, "b": 2.0}), cov)] * 2).bse, [3, 2])


def test_aliased_terms_are_named():
    tables = get_tables(make_completions(X.assign(copy=2 * X.z), OUTCOMES["gaussian"]))
    with pytest.warns() as caught:
        pooled = pool([smf.ols("y ~ x + z + copy", table).fit() for table in tables])
    assert "no estimate for z, copy" in str(caught[-1].message)
    assert pooled.params.notna().tolist() == [True, True, False, False]


def test_separation_is_named():
    tables = get_tables(make_completions(X, np.where(X.g == "b", 0, OUTCOMES["binomial"])))
    fits = [smf.glm("y ~ x + g", t, family=sm.families.Binomial()).fit() for t in tables]
    with pytest.warns(UserWarning, match=r"Separation.* for g\[T.b\]:"):
        pooled = pool(fits)
    assert "Family: GLM (Binomial)\nFormula: y ~ x + g" in repr(pooled)


def test_invalid_fits_raise():
    first, second = make_fit(pd.Series({"a": 1.0})), make_fit(pd.Series({"a": 1.0, "b": 2.0}))
    for fits in [first, [first], []]:
        with pytest.raises(ValueError, match="at least 2"):
            pool(fits)
    with pytest.raises(ValueError, match=r"different terms: \['b'\]"):
        pool([first, second])
    with pytest.raises(TypeError, match="params and cov_params"):
        pool([X, X])
    with pytest.raises(ValueError, match="needs the model itself"):
        pool([first, first]).predict(X)


CLUSTERS = np.arange(200) % 6
CLUSTER_OPTIONS = {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS}}
TIME, EVENT = OUTCOMES["cox"].T


@pytest.mark.parametrize(
    ("fit_model", "expected_df"),
    [
        (lambda t: smf.ols("y ~ x", t).fit(use_t=True, **CLUSTER_OPTIONS), 5),
        (lambda t: smf.glm("y ~ x", t).fit(**CLUSTER_OPTIONS), 5),
        (lambda t: smf.gee("y ~ x", CLUSTERS, t).fit(), 5),
        (lambda t: sm.PHReg(TIME, t[["x", "z"]], EVENT).fit(groups=CLUSTERS), 5),
        (lambda t: sm.PHReg(TIME, t[["x", "z"]], EVENT).fit(), EVENT.sum() - 2),
        (lambda t: smf.ols("y ~ x", t).fit(), 198),
    ],
)
def test_complete_data_df_counts_clusters_and_events(fit_model, expected_df):
    fit = fit_model(X.assign(y=OUTCOMES["gaussian"]))
    # Barnard and Rubin's formula when the between-imputation variance is zero.
    assert_allclose(pool([fit, fit]).df, expected_df * (expected_df + 1) / (expected_df + 3))
    assert_allclose(pool([fit, fit], df_complete=9).df, 7.5)


@pytest.mark.parametrize("df_complete", [0, -1, np.nan, "5", True])
def test_invalid_df_complete_raises(df_complete):
    with pytest.raises(ValueError, match="df_complete must be a positive number"):
        pool([make_fit([1.0])] * 2, df_complete=df_complete)


def test_mixed_model_variance_matches_balanced_anova():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    table = pd.DataFrame({"y": rng.normal(0, 4, 30)[group] + rng.normal(0, 4, 120), "g": group})
    fit = smf.mixedlm("y ~ 1", table, groups=group).fit()
    between, within = 4 * table.groupby("g").y.mean().var(), table.groupby("g").y.var().mean()
    pooled = pool([fit, fit])
    assert_allclose(pooled.params, [table.y.mean(), (between - within) / 4], rtol=1e-3)
    variances = [between / 120, 2 / 4**2 * (between**2 / 29 + within**2 / 90)]
    assert_allclose(pooled.bse**2, variances, rtol=1e-2)
