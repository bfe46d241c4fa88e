import joblib
import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

from compatimpute import (
    InteractionCompatibleImputer,
    MultipleImputationRegressor,
    compare_coefficients,
    compare_imputers,
)
from compatimpute.datasets import make_interaction

X, Y = make_interaction(150, random_state=0)
IMPUTER = InteractionCompatibleImputer("x * z", random_state=0)
IMPUTERS = {"compatible": IMPUTER, "mean": SimpleImputer()}


def compute_scores(n_jobs):
    return compare_imputers(IMPUTERS, X, Y, Ridge(), cv=2, n_jobs=n_jobs)["score"]


def compute_shifts(n_jobs):
    options = dict(n_repeats=2, n_imputations=2, n_jobs=n_jobs, random_state=0)
    return compare_coefficients(IMPUTERS, X, Y, "scale(x) * z", **options)["shift"]


def compute_predictions(n_jobs):
    return MultipleImputationRegressor(IMPUTER, Ridge(), 2, n_jobs=n_jobs).fit(X, Y).predict(X)


@pytest.mark.parametrize("compute", [compute_scores, compute_shifts, compute_predictions])
def test_multiprocessing_backend_equals_sequential_run(compute):
    with joblib.parallel_config("multiprocessing"):
        result = compute(n_jobs=2)
    np.testing.assert_allclose(result, compute(n_jobs=1), equal_nan=False)
