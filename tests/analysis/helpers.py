"""Completed tables for the pooling tests, made without an imputer."""

import numpy as np
import pandas as pd
from scipy.special import expit

from compatimpute import Imputations
from compatimpute.analysis import AnalysisModel, pool_model
from compatimpute.data import Completions, read_outcome, read_table


def make_data(n=200, seed=0):
    """Return a complete X, and an outcome of every kind."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    X["g"] = rng.choice(["a", "b", "c"], n)
    X["weeks"] = rng.uniform(1, 3, n)
    eta = (0.8 * X.x - 0.5 * X.z + 0.4 * X.x * X.z + 0.6 * (X.g == "c")).to_numpy()
    grade = np.digitize(eta + rng.logistic(size=n), [-0.7, 0.9])
    time = rng.exponential(np.exp(-eta / 2))
    outcomes = {
        "gaussian": eta + rng.normal(size=n),
        "binomial": (rng.random(n) < expit(eta)).astype(int),
        "ordinal": grade,
        "multinomial": grade,
        "poisson": rng.poisson(X.weeks * np.exp(eta / 2)),
        "negbin": rng.poisson(X.weeks * np.exp(eta / 2) * rng.gamma(2, 0.5, n)),
        "cox": np.column_stack([np.minimum(time, 2), time < 2]),
        "weibull": np.column_stack([np.minimum(time, 2), time < 2]),
    }
    return X, outcomes


def make_completions(X, y, m=4, incomplete=("x",), seed=0):
    """Mask every fifth row of some columns, and impute by sampling their observed values."""
    X = X.copy()
    X.loc[X.index[::5], list(incomplete)] = np.nan
    table, rng = read_table(X), np.random.default_rng(seed)
    imputed_values = [
        rng.choice(column[~np.isnan(column)], (m, np.isnan(column).sum()))
        for column in table.values.T
    ]
    return Completions(table, read_outcome(y, table), np.hstack(imputed_values))


def pool_completions(completions, formula="x * z + g", family="auto", **options):
    return pool_model(completions, AnalysisModel(formula, family, **options))


def get_tables(completions):
    return [
        completions.build_frame(i).assign(y=completions.build_y(i)) for i in range(len(completions))
    ]


def repeat_complete_data(X, y):
    """Return two imputations of data without missing values."""
    table = read_table(X)
    return Imputations(Completions(table, read_outcome(y, table), np.empty((2, 0))))
