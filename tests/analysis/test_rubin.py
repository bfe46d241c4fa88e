"""Rubin's rules with complete-data degrees of freedom for each parameter."""

import numpy as np
from numpy.testing import assert_allclose

from compatimpute.analysis.pooled import ModelLabels, Pooled
from compatimpute.analysis.rubin import Estimates


def pool_with_df(df_complete):
    params = np.random.default_rng(0).normal(size=(6, 3))
    estimates = Estimates(("a", "b", "c"), params, np.tile(np.eye(3), (6, 1, 1)), df_complete)
    return Pooled(estimates, ModelLabels("gaussian", None))


def test_each_parameter_uses_its_own_degrees_of_freedom():
    df = np.array([8.0, 200.0, np.inf])
    pooled = pool_with_df(df)
    assert_allclose(pooled.df, [pool_with_df(value).df.iloc[j] for j, value in enumerate(df)])
    assert_allclose(pooled.contrast({"b": 1, "c": 1}).df, pool_with_df(200).contrast([0, 1, 1]).df)
    assert_allclose(pooled.test(["a", "b"]).df, pool_with_df(8).test(["a", "b"]).df)
