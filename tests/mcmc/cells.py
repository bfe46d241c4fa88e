"""Priors and likelihoods of identical cells, and a distance from a tabulated density."""

import numpy as np
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from compatimpute.data import Column, Response
from compatimpute.design import build_imputation_design, parse_formula
from compatimpute.families import Parameters, get_family_class
from compatimpute.families.mixture_errors import ErrorMixture
from compatimpute.mcmc.likelihood import build_outcome_likelihood
from compatimpute.predictors import (
    NormalMixture,
    RowSubset,
    Transform,
)
from compatimpute.selection import OutcomeModel

N = 4000
COLUMNS = (Column("x"), Column("z"))


def build_likelihood(formula, eta, family, y, extra=(), z=2.0, n_levels=3, n=N, **options):
    """Build the likelihood that a sweep would, with the coefficients that give `eta(x, z)`."""
    table = np.random.default_rng(0).uniform(0.5, 3, (50, 2))
    design = build_imputation_design(parse_formula(formula, COLUMNS), COLUMNS, table)
    coef = np.linalg.lstsq(design.compute_matrix(table.T).T, eta(*table.T))[0]
    if isinstance(family, str):
        family = get_family_class(family).for_outcome(n_levels, **options)
    outcome = OutcomeModel(design, family)
    parameters = Parameters(
        coef[None, None],
        (extra if isinstance(extra, ErrorMixture) else np.array([extra], dtype=float)),
    )
    values = {0: np.ones((1, n)), 1: np.full((1, n), z)}
    rows = RowSubset(design.compute_matrix(values), np.arange(n))
    return build_outcome_likelihood(
        outcome, parameters, 0, values, Response(np.full((1, n), float(y))), rows
    )


def build_mixture(means, sds, weights=(1,), scale=None, low=-np.inf, high=np.inf, n=N):
    arrays = (np.tile(np.c_[list(a)].astype(float), n) for a in (means, sds, np.log(weights)))
    return NormalMixture(scale or Transform(), low, high, *arrays)


def compute_ks_distance(draws, grid, log_density):
    density = np.exp(log_density - log_density.max())
    cdf = cumulative_trapezoid(density, grid, initial=0)
    return (
        stats.kstest(draws, lambda x: np.interp(x, grid, cdf / cdf[-1])).statistic
        * len(draws) ** 0.5
    )
