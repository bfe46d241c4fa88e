"""Simulated studies that were not used to choose the thresholds of the diagnostics.

Their distributions, coefficients and missingness mechanism differ from those in benchmarks/.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata

from compatimpute import InteractionCompatibleImputer, OrdinalOutcomeImputer

# The distribution of x given z.
SHAPES = {
    "normal": lambda z, rng: rng.normal(-0.3 * z, 1.1),
    "lognormal": lambda z, rng: rng.lognormal(0.2 * z, 0.8),
    "weibull": lambda z, rng: rng.weibull(1.5, len(z)) * np.exp(0.2 * z),
    "laplace": lambda z, rng: rng.laplace(0.3 * z, 0.8),
    "gumbel": lambda z, rng: rng.gumbel(0.3 * z, 0.8),
    "binary": lambda z, rng: 1.0 * (rng.random(len(z)) < expit(z - 0.5)),
    "cosine mean": lambda z, rng: rng.normal(np.cos(1.5 * z), 0.7),
    "heteroscedastic": lambda z, rng: rng.normal(0, 1.2 + 0.5 * z),
}


def simulate(
    row_count,
    seed,
    family="gaussian",
    *,
    shape="normal",
    interaction=0.4,
    square=0.0,
    slope_shift=0.0,
    noise=1.0,
    log_sd_slope=0.0,
    missing=0.25,
):
    """Return X and y. x is missing at random given y, z is complete, and w has no effect."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1.7, 1.7, row_count)
    x = SHAPES[shape](z, rng)
    eta = 0.8 * x + 0.7 * z + interaction * x * z + square * x**2
    y = simulate_outcome(family, eta, z, rng, slope_shift, noise * np.exp(log_sd_slope * z))
    quantile = rankdata(y["time"] if family in ("cox", "weibull") else y) / row_count
    probability = missing + min(missing, 1 - missing) * 1.2 * (quantile - 0.5)
    X = pd.DataFrame({"x": x, "z": z, "w": rng.normal(size=row_count)})
    X["x"] = X["x"].mask(rng.random(row_count) < probability)
    X["w"] = X["w"].mask(rng.random(row_count) < 0.1)
    return X, y


def simulate_outcome(family, eta, z, rng, slope_shift, error_sd):
    """Draw y from a family, given the linear predictor."""
    match family:
        case "gaussian":
            return rng.normal(eta, error_sd)
        case "binomial":
            return rng.binomial(1, expit(eta - 0.4))
        case "ordinal":
            cutpoints = np.array([-1.4, 0.0, 1.3]) + np.outer(z, [slope_shift, 0, -slope_shift])
            return (rng.logistic(eta)[:, None] > cutpoints).sum(axis=1)
        case "multinomial":
            return rng.gumbel(np.column_stack([0 * z, eta, 0.4 * z])).argmax(axis=1)
        case "poisson":
            return rng.poisson(np.exp(0.5 + eta / 2))
        case "negbin":
            return rng.poisson(np.exp(1 + eta / 2) * rng.gamma(3, 1 / 3, len(z)))
    time = rng.weibull(2, len(z)) * np.exp(-eta / 2)
    censoring = rng.uniform(0.5, 3, len(z))
    return pd.DataFrame({"time": np.minimum(time, censoring), "event": 1 * (time < censoring)})


def impute(X, y, family="gaussian", formula="x * z", **options):
    """Return five imputations, ignoring the warnings that a misspecified model causes at fit."""
    if family == "ordinal":
        imputer = OrdinalOutcomeImputer(formula, random_state=0, **options)
    else:
        imputer = InteractionCompatibleImputer(formula, family=family, random_state=0, **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return imputer.fit_impute(X, y, 5)


FAMILIES = ["gaussian", "binomial", "ordinal", "multinomial", "poisson", "negbin", "cox", "weibull"]
NORMAL, ORDINAL = dict(predictors="normal"), dict(family="ordinal")

# Each value is the expected check, the arguments of `simulate`, and those of `impute`.
MISSPECIFIED = {
    "max_iter too small": ("convergence", dict(missing=0.85, noise=0.2), dict(max_iter=20)),
    "positive x as normal": ("support", dict(shape="weibull"), NORMAL | dict(robust=False)),
    **{
        f"omitted product, {family}": (
            "residuals",
            dict(family=family, interaction=0.6),
            dict(family=family, formula="x + z"),
        )
        for family in FAMILIES
    },
    "omitted square": ("residuals", dict(square=0.3), {}),
    "gumbel x as normal": ("residuals", dict(shape="gumbel"), NORMAL),
    "nonlinear mean of x": ("residuals", dict(shape="cosine mean"), NORMAL),
    "heteroscedastic x": ("spread", dict(shape="heteroscedastic"), NORMAL),
    "heteroscedastic y": ("spread", dict(log_sd_slope=-0.35), {}),
    "overdispersion": ("spread", dict(family="negbin"), dict(family="poisson")),
    "unequal slopes": ("proportional_odds", ORDINAL | dict(slope_shift=-0.4), ORDINAL),
    "permuted categories": ("category_order", ORDINAL, ORDINAL | dict(categories=[0, 3, 1, 2])),
}
WELL_SPECIFIED = [
    *(dict(family=family) for family in FAMILIES),
    *(
        dict(family=family, shape=shape)
        for family in ("gaussian", "binomial")
        for shape in ("weibull", "laplace", "gumbel", "binary")
    ),
]
