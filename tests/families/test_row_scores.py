"""Case weights and per-row scores, against replicated rows and numerical differentiation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from compatimpute.analysis import AnalysisModel, BoundModel, read_model_outcome
from compatimpute.data import read_table
from tests.analysis.helpers import make_data

MODELS = [
    AnalysisModel("x * z", "gaussian"),
    AnalysisModel("x * z", "binomial", link="probit"),
    AnalysisModel("x * z", "ordinal"),
    AnalysisModel("x + z - 1", "ordinal", link="cloglog"),
    AnalysisModel("x + z", "ordinal", nonproportional="z"),
    AnalysisModel("x * z", "multinomial"),
    AnalysisModel("x * z", "poisson", exposure="weeks"),
    AnalysisModel("x * z", "negbin", exposure="weeks"),
    AnalysisModel("x * z", "weibull"),
]


@pytest.fixture(params=MODELS, ids=lambda model: model.family)
def weighted_data(request):
    X, outcomes = make_data()
    model, table = request.param, read_table(X)
    bound = BoundModel(model, table, read_model_outcome(model, outcomes[model.family], table))
    weights = np.random.default_rng(1).integers(1, 4, len(X))
    return bound, bound.build_matrix(table.values), replace(bound.y, weight=weights.astype(float))


def test_integer_weights_equal_replicated_rows(weighted_data):
    bound, matrix, y = weighted_data
    rows = np.repeat(np.arange(y.row_count), y.weight.astype(int))
    fit, expected = (
        bound.fit_matrix(matrix, y),
        bound.fit_matrix(matrix[:, rows], bound.y.take(rows)),
    )
    assert_allclose(fit.params, expected.params, atol=1e-6)
    # The error variance has the residual degrees of freedom as its divisor.
    scale = fit.df_residual / expected.df_residual if bound.family.is_gaussian else 1
    assert_allclose(scale * fit.cov, expected.cov, atol=1e-7)


def test_scores_are_derivatives_of_the_likelihood_in_weights_and_parameters(weighted_data):
    bound, matrix, y = weighted_data
    family, fit = bound.family, bound.fit_matrix(matrix, y)
    scores = family.compute_row_scores(fit.params, matrix, y).scores
    assert_allclose(scores.sum(axis=1), 0, atol=1e-4)
    if family.is_gaussian:
        return
    for i in range(4):
        row = matrix[:, [i]], y.take(np.array([i]))
        differences = [
            family.compute_total_log_likelihood(fit.params + step, *row)
            - family.compute_total_log_likelihood(fit.params - step, *row)
            for step in 1e-5 * np.eye(len(fit.params))
        ]
        assert_allclose(scores[:, i], np.array(differences) / 2e-5, atol=1e-6)
