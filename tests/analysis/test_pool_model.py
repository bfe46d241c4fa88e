"""Fitting the analysis model to completed tables, including degenerate ones."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

from compatimpute.analysis import AnalysisModel, pool, pool_model
from compatimpute.analysis.identification import find_aliased_columns
from compatimpute.data import read_outcome
from tests.analysis.helpers import get_tables, make_completions, make_data, pool_completions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, OUTCOMES = make_data()


def assert_same(actual, reference):
    assert_allclose(actual.summary(), reference.summary().loc[actual.params.index], rtol=1e-5)


def test_complete_data_result_matches_single_fit():
    completions = make_completions(X, OUTCOMES["gaussian"], incomplete=())
    pooled, table = pool_completions(completions), get_tables(completions)[0]
    fit = smf.ols("y ~ x * z + g", table).fit()
    assert_allclose(pooled.bse, fit.bse[pooled.bse.index])
    assert (pooled.mc_error == 0).all()
    assert_allclose(pooled.test("g").statistic, fit.f_test("g[T.b] = g[T.c] = 0").fvalue)
    ratio = fit.compare_lr_test(smf.ols("y ~ x * z", table).fit())
    assert_allclose(pooled.compare("x * z").pvalue, ratio[1])


def test_no_formula_means_main_effects_without_the_exposure():
    completions = make_completions(X, OUTCOMES["poisson"], incomplete=("x", "g"))
    actual = pool_completions(completions, None, "poisson", exposure="weeks")
    tables = get_tables(completions)
    fits = [smf.poisson("y ~ x + z + g", t, exposure=t.weeks).fit(disp=False) for t in tables]
    assert_same(actual, pool(fits))


def test_transforms_keep_one_state_for_all_imputations():
    completions = make_completions(X, OUTCOMES["gaussian"])
    center = np.nanmean(completions.table.values[:, 0])
    fixed = pool_completions(completions, f"I(x - {center:.17f}) * z")
    assert_allclose(pool_completions(completions, "center(x) * z").summary(), fixed.summary())


def test_outcome_is_reencoded_for_another_family():
    completions = make_completions(X, OUTCOMES["ordinal"])
    scores = np.where(np.arange(200) < 30, np.nan, np.array([1, 4, 5])[OUTCOMES["ordinal"]])
    completions = replace(
        completions,
        outcome=read_outcome(scores, completions.table),
        imputed_outcomes=np.random.default_rng(0).integers(3, size=(4, 1, 30)).astype(float),
    )
    fits = [smf.ols("y ~ x * z + g", table).fit() for table in get_tables(completions)]
    assert_same(pool_completions(completions, family="gaussian"), pool(fits))
    ascending = pool_completions(completions, family="ordinal")
    descending = pool_completions(completions, family="ordinal", categories=[5, 4, 1])
    assert_allclose(descending.params[["x", "5|4"]], -ascending.params[["x", "4|5"]])


def test_unspanned_term_warns_only_if_imputed_values_are_used():
    completions = make_completions(X, OUTCOMES["gaussian"])
    additive = AnalysisModel("x + z")
    with pytest.warns(UserWarning, match="lacked x:z,"):
        pooled = pool_model(completions, AnalysisModel("x * z + g"), additive)
    assert "lacked x:z" in repr(pooled)
    for formula in ["x + g", "z * g"]:
        assert not pool_model(completions, AnalysisModel(formula), additive).notes


@pytest.mark.parametrize(
    ("family", "options"),
    [("gaussian", {}), ("multinomial", {}), ("cox", {}), ("ordinal", {"nonproportional": "x"})],
)
def test_aliased_terms_are_nan_and_others_are_estimated(family, options):
    wider = X.assign(copy=3 * X.z + 1, constant=0.1)
    completions = make_completions(wider, OUTCOMES[family])
    with pytest.warns(UserWarning, match="Aliased in 4 of 4 imputations.*copy.*constant"):
        pooled = pool_completions(completions, "z + copy + constant + x", family, **options)
    plain = pool_completions(completions, "z + x", family, **options)
    assert_same(plain, pooled)
    assert pooled.summary().drop(plain.params.index).isna().all(axis=None)
    with pytest.raises(ValueError, match="Cannot test copy"):
        pooled.test("copy")
    new = wider.head(2).assign(copy=[wider["copy"][0], 50])
    with pytest.warns(UserWarning, match="1 row"):
        rows = pooled.predict(new)
    assert_allclose(rows.iloc[0], plain.predict(new).iloc[0], rtol=1e-5)
    assert rows.iloc[1].isna().all()


def test_cutpoints_act_as_implicit_intercept():
    with pytest.warns(UserWarning, match=r"no estimate for g\[c\]"):
        pooled = pool_completions(make_completions(X, OUTCOMES["ordinal"]), "0 + g + x", "ordinal")
    assert pooled.bse.drop("g[c]").between(0.05, 1).all()


def test_aliasing_is_invariant_to_scale_and_offset():
    a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    year = 2000 + 5 * c
    columns = [np.ones(500), 1e10 + a, 1e-10 * b, a, year, year**2, year**3, b - year, 0 * a]
    assert_array_equal(np.flatnonzero(find_aliased_columns(np.array(columns), True)), [3, 7, 8])
    assert (~find_aliased_columns(np.random.default_rng(1).normal(size=(9, 4)), False)).sum() == 4


def test_separated_terms_are_nan_and_others_are_estimated():
    y = np.where(X.g == "b", 0, OUTCOMES["binomial"])
    with pytest.warns(UserWarning, match=r"Separation.* for g\[T.b\]:"):
        pooled = pool_completions(make_completions(X, y))
    assert pooled.params.isna().tolist() == [name == "g[T.b]" for name in pooled.params.index]
    assert "Separation" in repr(pooled)
    assert pooled.compare("x * z").pvalue < 1e-6
    with pytest.warns(UserWarning, match="get NaN"):
        assert_array_equal(pooled.predict(X).isna().any(axis=1), X.g == "b")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (AnalysisModel("z", "poisson", exposure="x"), "'x' must be complete"),
        (AnalysisModel("x", "poisson", exposure="z"), "'z' must be positive"),
        (AnalysisModel("x", "poisson", exposure="g"), "must hold numbers"),
        (AnalysisModel("x", "gaussian", exposure="weeks"), "applies to counts"),
        (AnalysisModel("x", "logistic"), "family must be"),
        (AnalysisModel("x", "ordinal", nonproportional=["z"]), "no term 'z'"),
    ],
)
def test_invalid_model_raises(model, message):
    with pytest.raises(ValueError, match=message):
        pool_model(make_completions(X, OUTCOMES["poisson"]), model)


def test_invalid_completions_raise():
    y = OUTCOMES["gaussian"]
    with pytest.raises(ValueError, match="at least 2"):
        pool_completions(make_completions(X, y, m=1))
    with pytest.raises(ValueError, match="no degrees of freedom"):
        pool_completions(make_completions(X.head(4), y[:4], incomplete=()), "x * z")
    completions = make_completions(X, y, incomplete=("weeks",))
    with pytest.raises(ValueError, match=r"'log\(weeks\)' is undefined"):
        pool_completions(
            replace(completions, imputed_values=-completions.imputed_values), "log(weeks)"
        )


def test_a_changed_model_keeps_the_options_that_still_apply():
    table = make_completions(X, OUTCOMES["poisson"]).table
    counts = AnalysisModel("x", "poisson", exposure="weeks")
    assert counts.with_changes(table, family="negbin").exposure == "weeks"
    assert counts.with_changes(table, "z", family="gaussian") == AnalysisModel("z", "gaussian")
    with pytest.raises(TypeError, match="'famly' is not an option"):
        counts.with_changes(table, famly="gaussian")


def test_a_dispersion_at_its_limit_is_not_called_separation():
    completions = make_completions(X, np.random.default_rng(0).binomial(4, 0.5, 200))
    with pytest.warns(UserWarning, match=r"At its limit.*log\(theta\)"):
        pooled = pool_completions(completions, "x", "negbin")
    assert_allclose(
        pooled.bse.dropna(), pool_completions(completions, "x", "poisson").bse, rtol=1e-3
    )


def test_a_cox_model_takes_times_of_zero_and_counts_its_events():
    y = OUTCOMES["cox"].copy()
    y[:6] = [[0, 1]] * 3 + [[0, 0]] * 3
    completions = make_completions(X, y)
    pooled = pool_completions(completions, "z + weeks", "cox")
    reference = smf.phreg("t ~ z + weeks", X.assign(t=y[:, 0]), status=y[:, 1], ties="efron").fit()
    assert_allclose(pooled.params, reference.params, rtol=1e-6)
    assert_allclose(pooled.df, y[:, 1].sum() - 2, rtol=0.02)
    with pytest.raises(ValueError, match="time of 0. Use family='cox'"):
        pool_completions(completions, "z", "weibull")


def test_a_cox_model_compares_with_the_empty_one():
    completions = make_completions(X, OUTCOMES["cox"])
    pooled = pool_completions(completions, "z", "cox")
    assert_allclose(pooled.compare("1").statistic, pooled.test().statistic, rtol=0.1)
    with pytest.raises(ValueError, match="nothing to estimate"):
        pool_completions(completions, "1", "cox")
