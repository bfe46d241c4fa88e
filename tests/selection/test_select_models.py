"""`select_models` adds the extensions that generated the data, and no others."""

from dataclasses import replace

import numpy as np
import pytest

from compatimpute.data import Response
from compatimpute.selection import SelectionData, select_models
from tests.sampler_states import build_spec, build_state

ROW_COUNT = 1500


def run_selection(table, y=None, eta=None, kinds=()):
    """Select the model of x, with x and z marked as missing in the first rows."""
    missing_mask = np.zeros(table.shape, dtype=bool)
    missing_mask[:2, :300] = True
    spec = build_spec(np.where(missing_mask, np.nan, table), None if y is None else "x + z", kinds)
    spec = replace(spec, outcome=spec.outcome and replace(spec.outcome, is_robust=True))
    moments = build_state(spec, table).moments[0]
    data = SelectionData(table, missing_mask, moments, None if y is None else (eta, Response(y)))
    return select_models(data, spec, [0])


def simulate_table(compute_x, seed=0):
    z, w, error = np.random.default_rng(seed).normal(size=(3, ROW_COUNT))
    return np.array([compute_x(z, w, error), z, w])


def get_term_columns(terms):
    return [sorted(encoder.column for encoder in term.encoders) for term in terms]


def test_linear_normal_tables_are_rarely_extended():
    tables = (simulate_table(lambda z, w, error: z - w + error, seed) for seed in range(30))
    assert sum(run_selection(table).n_extensions > 0 for table in tables) <= 3


@pytest.mark.parametrize(
    ("compute_x", "expected"),
    [
        (lambda z, w, error: z + 0.3 * z * w + error, [[1, 2]]),
        (lambda z, w, error: w + 0.25 * z**2 + error, [[1, 1]]),
    ],
)
def test_true_nonlinear_term_is_selected(compute_x, expected):
    extensions = run_selection(simulate_table(compute_x)).extensions[0]
    assert get_term_columns(extensions.nonlinear_terms) == expected
    assert not extensions.is_mixture


def test_heteroscedastic_errors_select_a_scale_term():
    spec = run_selection(simulate_table(lambda z, w, error: z + np.exp(0.3 * w) * error))
    assert get_term_columns(spec.extensions[0].scale_terms)[0] == [2]


@pytest.mark.parametrize(("kinds", "expected"), [((), True), (["normal"], False)])
def test_bimodal_errors_select_a_mixture_unless_the_kind_is_specified(kinds, expected):
    table = simulate_table(lambda z, w, error: z + 2 * np.sign(error) + error)
    assert run_selection(table, kinds=kinds).extensions[0].is_mixture == expected


@pytest.mark.parametrize(("error_sd", "expected"), [(0.1, [{0, 1}]), (0.6, [])])
def test_collinear_pair_depends_on_the_partial_correlation(error_sd, expected):
    spec = run_selection(simulate_table(lambda z, w, error: z + 3 * w + error_sd * error))
    assert [set(pair) for pair in spec.collinear_pairs] == expected


@pytest.mark.parametrize(
    ("distribution", "expected"), [("normal", "normal"), ("exponential", "mixture")]
)
def test_outcome_errors_follow_their_distribution(distribution, expected):
    table = simulate_table(lambda z, w, error: z + error)
    eta = table[0] - table[1]
    y = eta + getattr(np.random.default_rng(1), distribution)(size=ROW_COUNT)
    assert run_selection(table, y, eta).outcome.family.errors == expected
