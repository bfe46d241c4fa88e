"""Each kernel against numerical integration, a closed form, or a known joint distribution."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.kernels.collinear_pair import CollinearPairKernel
from compatimpute.mcmc.kernels.column import ColumnKernel
from compatimpute.mcmc.kernels.level_set import update_level_sets
from compatimpute.mcmc.kernels.parameters import (
    LeaderParameterKernel,
    OutcomeParameterKernel,
    PredictorParameterKernel,
)
from compatimpute.predictors import RowSubset
from tests.sampler_states import build_spec, build_state, read_table

# The parameters are drawn from all rows, so their error is small beside that of the tested rows.
ROW_COUNT, MISSING_COUNT = 30_000, 2000
MISSING = slice(MISSING_COUNT)
NORMAL = ["normal"] * 3


def simulate_normal_pair(rng, correlation, row_count=ROW_COUNT):
    return rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], row_count).T.copy()


def prepare_chain(spec, table, y, columns, rng):
    """Return a state at the true values, with `columns` missing in the first rows, and draws."""
    missing_mask = np.zeros(table.shape, dtype=bool)
    missing_mask[columns, MISSING] = True
    state, draws = build_state(spec, table, missing_mask, y), ParameterDraws()
    kernels = [
        OutcomeParameterKernel(state, spec.outcome.family),
        *(PredictorParameterKernel(state, draws, j) for j in columns),
        *(LeaderParameterKernel(state, draws, pair) for pair in spec.collinear_pairs),
    ]
    for kernel in kernels:
        kernel(state, draws, rng)
    return state, draws


def assert_distribution(sample, distribution):
    assert stats.kstest(sample, distribution).pvalue > 1e-4


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("formula", "square"), [("x * z", 0.0), ("x * z + I(x**2)", 0.5)])
def test_column_kernel_reaches_the_full_conditional(family, formula, square):
    def compute_eta(x, z):
        return x + 0.5 * z + 0.7 * x * z + square * x**2

    rng = np.random.default_rng(0)
    table = simulate_normal_pair(rng, 0.6)
    eta = compute_eta(*table)
    y = rng.normal(eta) if family == "gaussian" else 1.0 * (rng.logistic(eta) > 0)
    spec = build_spec(table, formula, NORMAL, family)
    state, draws = prepare_chain(spec, table, y, [0], rng)
    for _ in range(15):
        ColumnKernel(0)(state, draws, rng)
    result = read_table(state)

    grid, z, observed = np.linspace(-6, 6, 601)[:, None], table[1, MISSING], y[MISSING]
    eta = compute_eta(grid, z)
    density = np.exp(-((grid - 0.6 * z) ** 2) / (2 * 0.64))
    density *= (
        np.exp(-((observed - eta) ** 2) / 2)
        if family == "gaussian"
        else expit((2 * observed - 1) * eta)
    )
    quantiles = (density * (grid < result[0, MISSING])).sum(axis=0) / density.sum(axis=0)
    # A kernel that ignored y would also be uniform marginally, so each outcome group is tested.
    for rows in (observed > 0.5, observed <= 0.5):
        assert_distribution(quantiles[rows], "uniform")
    assert (result[0, MISSING] != table[0, MISSING]).all()
    np.testing.assert_array_equal(result[:, MISSING_COUNT:], table[:, MISSING_COUNT:])


def test_column_kernel_uses_the_predictor_model_where_y_is_missing():
    rng = np.random.default_rng(1)
    table = simulate_normal_pair(rng, 0.6)
    y = rng.normal(table.sum(axis=0))
    y[MISSING] = np.nan
    state, draws = prepare_chain(build_spec(table, "x + z", NORMAL), table, y, [0], rng)
    ColumnKernel(0)(state, draws, rng)
    errors, true_errors = ((x - 0.6 * z) / 0.8 for x, z in (read_table(state), table))
    assert_distribution(errors[MISSING], "norm")
    assert abs(np.corrcoef(errors[MISSING], true_errors[MISSING])[0, 1]) < 0.1


@pytest.mark.parametrize("is_lognormal", [False, True])
def test_level_set_kernel_keeps_eta_and_the_joint_distribution(is_lognormal):
    rng = np.random.default_rng(2)
    x, z = simulate_normal_pair(rng, 0.5)
    eta = 0.3 * x + x * z
    table = np.array([x, np.exp(z) if is_lognormal else z])
    formula, kinds = ("x * log(z)", ["normal", "lognormal"]) if is_lognormal else ("x * z", NORMAL)
    state, draws = prepare_chain(
        build_spec(table, formula, kinds), table, rng.normal(eta, 0.1), [0, 1], rng
    )
    for _ in range(25):
        update_level_sets(state, draws, rng)
    new_x, new_z = read_table(state)[:, MISSING]
    new_z = np.log(new_z) if is_lognormal else new_z
    np.testing.assert_allclose(0.3 * new_x + new_x * new_z, eta[MISSING], atol=0.05)
    assert np.mean(np.sign(new_x) != np.sign(x[MISSING])) > 0.3  # both branches are visited
    for standardized in (new_x, new_z, (new_x + new_z) / np.sqrt(3), new_x - new_z):
        assert_distribution(standardized, "norm")


def test_collinear_pair_kernel_reaches_the_joint_conditional():
    rng, correlation = np.random.default_rng(3), 0.99
    table = simulate_normal_pair(rng, correlation)
    y = rng.normal(table[0])
    spec = replace(build_spec(table, "x + z", NORMAL), collinear_pairs=frozendict({(0, 1): 1.0}))
    state, draws = prepare_chain(spec, table, y, [0, 1], rng)
    for _ in range(20):
        CollinearPairKernel((0, 1))(state, draws, rng)
    x, z = read_table(state)[:, MISSING]
    errors, initial_errors = (
        (values - y[MISSING] / 2) * 2**0.5 for values in (x, table[0, MISSING])
    )
    assert_distribution(errors, "norm")
    assert_distribution((z - correlation * x) / np.sqrt(1 - correlation**2), "norm")
    assert abs(np.corrcoef(errors, initial_errors)[0, 1]) < 0.15


def test_outcome_parameter_kernel_matches_least_squares_on_rows_with_y():
    rng = np.random.default_rng(4)
    table = simulate_normal_pair(rng, 0.5, 80)
    y = rng.normal(2 + table[0] - table[1])
    y[:20] = np.nan
    spec = build_spec(table, "x + z", NORMAL)
    missing_mask = np.array([np.arange(80) % 4 == 0, np.zeros(80, dtype=bool)])
    state, draws = build_state(spec, table, missing_mask, y, n_chains=1500), ParameterDraws()
    OutcomeParameterKernel(state, spec.outcome.family)(state, draws, rng)

    point = np.array([[1.5], [-1.0]])
    fit = sm.OLS(y[20:], sm.add_constant(table.T[20:])).fit()
    prediction = fit.get_prediction([[1, *point[:, 0]]])
    means = draws.outcome.coef[:, 0] @ spec.outcome.design.compute_matrix(point)[:, 0]
    assert_distribution((means - prediction.predicted_mean) / prediction.se_mean, stats.t(57).cdf)
    assert_distribution(fit.ssr / draws.outcome.nuisance[:, 0], stats.chi2(57).cdf)


@pytest.mark.parametrize("is_leader", [False, True])
def test_predictor_parameter_kernels_match_least_squares(is_leader):
    rng = np.random.default_rng(5)
    table = rng.normal(size=(3, 80))
    table[0] += 3 + table[1] - 2 * table[2]
    spec = replace(build_spec(table, kinds=NORMAL), collinear_pairs=frozendict({(0, 1): 1.0}))
    missing_mask = np.zeros(table.shape, dtype=bool)
    missing_mask[:2, :10] = True
    state, draws = build_state(spec, table, missing_mask, n_chains=1500), ParameterDraws()
    if is_leader:
        LeaderParameterKernel(state, draws, (0, 1))(state, draws, rng)
        model, draw, regressors = spec.leader_models[0, 1], draws.leaders[0, 1], table[2:]
    else:
        PredictorParameterKernel(state, draws, 0)(state, draws, rng)
        model, draw, regressors = spec.models[0], draws.columns[0], table[1:]

    means = model.get_distribution(draw, RowSubset(state.matrix, np.array([0]))).predict_values()
    fit = sm.OLS(table[0], sm.add_constant(regressors.T)).fit()
    statistics = (means - fit.fittedvalues[0]) / fit.get_prediction().se_mean[0]
    assert_distribution(statistics, stats.t(fit.df_resid).cdf)
