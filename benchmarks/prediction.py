"""Cross-validated test error on simulated tables, where y's products and missingness are known.

python -m benchmarks.prediction

The error is the mean squared error. "Draw" is the default `InteractionCompatibleImputer` in a
`Pipeline`, and "averaged" is the same imputer in a `MultipleImputationRegressor`. Ratios are to
`IterativeImputer` on its defaults, each with the standard error of the paired difference.
benchmarks/pipelines.py measures real tables.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.report import format_markdown
from compatimpute import (
    InteractionCompatibleImputer,
    MultipleImputationRegressor,
    ampute,
    compare_imputers,
)
from compatimpute.datasets import make_interaction


def simulate_products(coefficient):
    """Simulate six correlated normal columns, with a product for each successive pair."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6)) + rng.normal(size=(2000, 1))
    y = X.sum(axis=1) + coefficient * (X[:, ::2] * X[:, 1::2]).sum(axis=1) + rng.normal(size=2000)
    return pd.DataFrame(X).add_prefix("x"), pd.Series(y)


GENERATORS = {
    "no-product": partial(simulate_products, 0.0),
    "one-product": partial(
        make_interaction, 2000, missing_fraction=0, coef=(1, 1, 1), random_state=0
    ),
    "three-products": partial(simulate_products, 1.0),
}
# The mechanism that masks 30% of every column, and whether the test rows stay complete.
MISSINGNESS = {
    "MCAR": ("mcar", False),
    "given y": ("mar", False),
    "given y, training only": ("mar", True),
}
CASES = [
    ("no-product", "MCAR"),
    *((name, missing) for name in ["one-product", "three-products"] for missing in MISSINGNESS),
]
MODELS = {
    "linear": make_pipeline(
        StandardScaler(),
        PolynomialFeatures(interaction_only=True, include_bias=False),
        RidgeCV(np.logspace(-2, 4, 13)),
    ),
    "boosting": HistGradientBoostingRegressor(max_iter=60, max_depth=4, random_state=0),
}


def make_incomplete_folds(X, y, mechanism, has_complete_test_rows):
    """Return X, y and the folds; complete test rows come from a copy stacked below."""
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    incomplete = ampute(X, y, mechanism=mechanism, random_state=0)
    if not has_complete_test_rows:
        return incomplete, y, folds
    folds = [(train, test + len(X)) for train, test in folds]
    return pd.concat([incomplete, X]), pd.concat([y, y]), folds


def compute_error_ratios(X, y, folds, estimator, n_jobs):
    """Return IterativeImputer's error and each other imputer's ratio to it, as text."""
    ours = InteractionCompatibleImputer(random_state=0)
    imputers = {
        "IterativeImputer": IterativeImputer(random_state=0),
        "draw": ours,
        "averaged": MultipleImputationRegressor(ours, estimator),
        "mean": SimpleImputer(),
    }
    scores = compare_imputers(
        imputers, X, y, estimator, cv=folds, scoring="neg_mean_squared_error", n_jobs=n_jobs
    )
    error = -scores["score"].iloc[0]
    return {"IterativeImputer": f"{error:.4g}"} | {
        row.Index: f"{-row.score / error:.3f} ± {row.difference_se / error:.3f}"
        for row in scores.iloc[1:].itertuples()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=GENERATORS, default=GENERATORS)
    parser.add_argument("--jobs", type=int, default=None)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", r"\[IterativeImputer\]", ConvergenceWarning)
    rows = []
    for name, missing in (case for case in CASES if case[0] in arguments.tables):
        data = make_incomplete_folds(*GENERATORS[name](), *MISSINGNESS[missing])
        for model, estimator in MODELS.items():
            ratios = compute_error_ratios(*data, estimator, arguments.jobs)
            rows.append({"table": name, "missing": missing, "model": model} | ratios)
    print(format_markdown(rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
