"""Simulated studies whose true coefficients are known, for the tests and the benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import rankdata

from compatimpute import InteractionCompatibleImputer, OrdinalOutcomeImputer

# x given z. The first six are the usual ways in which a predictor is not normal.
SHAPES = {
    "normal": lambda z, rng: 0.5 * z + rng.normal(size=len(z)),
    "lognormal": lambda z, rng: np.exp(0.4 * z + 0.7 * rng.normal(size=len(z))),
    "gamma, scale grows with z": lambda z, rng: rng.gamma(2, 0.5 * np.exp(0.4 * z)),
    "skewed errors": lambda z, rng: 0.5 * z + rng.exponential(size=len(z)) - 1,
    "bimodal errors": lambda z, rng: 0.5 * z + rng.normal(rng.choice([-1, 1], len(z)), 0.4),
    "mean quadratic in z": lambda z, rng: 0.5 * z + 0.5 * z**2 + rng.normal(size=len(z)),
    "left skew": lambda z, rng: 2 - np.exp(0.3 * z + 0.6 * rng.normal(size=len(z))),
    "heavy tails": lambda z, rng: 0.5 * z + 0.7 * rng.standard_t(3, len(z)),
    "proportion": lambda z, rng: rng.beta(3 * expit(z), 3 * expit(-z) + 0.5),
    "spike at zero": lambda z, rng: (
        (rng.random(len(z)) < expit(0.4 + z)) * np.exp(0.3 * z + 0.5 * rng.normal(size=len(z)))
    ),
    "spread grows with z": lambda z, rng: 0.5 * z + np.exp(0.4 * z) * rng.normal(size=len(z)),
    "count": lambda z, rng: rng.poisson(rng.gamma(3, 0.6 * np.exp(0.4 * z))) / 2,
}
# y given eta and a normal error, for outcomes that a linear model only approximates.
NONLINEAR_OUTCOMES = {
    "lognormal y": lambda eta, error: np.exp(0.2 * eta + 0.4 * error),
    "y floored at 0": lambda eta, error: np.maximum(eta + error, 0),
}
CUTPOINTS = np.array([-1.0, 0.3, 1.5])


@dataclass(frozen=True)
class Scenario:
    """`simulate(n, rng)` gives X and y; `null_terms` have a true coefficient of zero."""

    simulate: Callable
    true_coefficients: dict[str, float]
    formula: str = "x * z"
    model: dict = field(default_factory=dict)
    n_rows: int = 1000
    null_terms: tuple[str, ...] = ()
    n_imputations: int = 20

    def make_imputer(self, **options):
        """Return the compatible imputer for `formula` and `model`."""
        options |= self.model
        if options["family"] == "ordinal":
            del options["family"]
            return OrdinalOutcomeImputer(self.formula, **options)
        return InteractionCompatibleImputer(self.formula, **options)


def mask_by_driver(values, driver, proportion, rng):
    """Mask values with a probability that is logistic in the standardised driver."""
    score = (driver - driver.mean()) / driver.std()
    shift = brentq(lambda a: expit(a + score).mean() - proportion, -20, 20)
    return pd.Series(values).mask(rng.random(len(score)) < expit(shift + score))


def simulate_survival_times(hazard, rng, shape=1.0):
    time = (rng.exponential(size=len(hazard)) / hazard) ** (1 / shape)
    censoring_time = rng.exponential(3, len(hazard))
    return pd.DataFrame(
        {"time": np.minimum(time, censoring_time), "event": (time <= censoring_time).astype(int)}
    )


def simulate_outcome(family, eta, z, rng, noise=1.0):
    """Return y, and a numeric summary of it that drives missingness."""
    n = len(eta)
    if family in ("cox", "weibull"):
        y = (
            simulate_survival_times(np.exp(eta), rng)
            if family == "cox"
            else simulate_survival_times(np.exp(-1.5 * eta), rng, 1.5)
        )
        return y, rankdata(-y["time"]) / n + y["event"].to_numpy()
    latent = (eta + rng.logistic(size=n))[:, None]
    utilities = np.column_stack([0 * eta, eta, -0.5 * z]) + rng.gumbel(size=(n, 3))
    y = {
        "gaussian": lambda: eta + noise * rng.normal(size=n),
        "binomial": lambda: (latent[:, 0] > 0).astype(int),
        "ordinal": lambda: (latent > CUTPOINTS).sum(axis=1),
        "nonproportional": lambda: (latent > CUTPOINTS + np.outer(z, [0.2, 0, -0.2])).sum(axis=1),
        "multinomial": lambda: utilities.argmax(axis=1),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negbin": lambda: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    }[family]()
    return y, rankdata(y) if family in ("poisson", "negbin") else y


def simulate_ten_columns(n, rng):
    """Ten correlated normal columns and two products; five columns are 30% missing, given y."""
    x = 0.5 * rng.normal(size=n) + np.sqrt(0.75) * rng.normal(size=(10, n))
    y = 0.5 * (x.sum(axis=0) + x[0] * x[1] + x[2] * x[5]) + rng.normal(size=n)
    columns = [mask_by_driver(values, y, 0.3, rng) for values in x[:5]] + list(x[5:])
    return pd.DataFrame({f"x{j}": values for j, values in enumerate(columns)}), y


def simulate_product(
    n,
    rng,
    family="gaussian",
    shape="normal",
    b=(1, 1, 0.5),
    missing=0.4,
    noise=1.0,
    null_column=False,
):
    z = rng.normal(size=n)
    x = SHAPES[shape](z, rng)
    y, driver = simulate_outcome(family, b[0] * x + b[1] * z + b[2] * x * z, z, rng, noise)
    X = pd.DataFrame({"x": mask_by_driver(x, driver, missing, rng), "z": z})
    if null_column:
        X["w"] = mask_by_driver(0.3 * z + rng.normal(size=n), driver, 0.2, rng)
    return X, y


def simulate_categorical_product(n, rng, ordered):
    z = rng.normal(size=n)
    if ordered:
        codes = ((0.8 * z + rng.logistic(size=n))[:, None] > [-0.8, 0.8]).sum(axis=1)
    else:
        codes = (np.outer(z, [0, 0.7, -0.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    y = np.array([0, 1, 0.5])[codes] + np.array([1, 1.5, 2])[codes] * z + rng.normal(size=n)
    g = pd.Categorical.from_codes(codes, ["a", "b", "c"], ordered=ordered)
    return pd.DataFrame({"g": mask_by_driver(g, y, 0.4, rng), "z": z}), y


def simulate_two_incomplete(n, rng):
    z = (rng.random(n) < 0.4).astype(float)
    x = 0.5 * z + rng.normal(size=n)
    y = x + z + 0.5 * x * z + rng.normal(size=n)
    return pd.DataFrame(
        {"x": mask_by_driver(x, y, 0.3, rng), "z": mask_by_driver(z, -y, 0.3, rng)}
    ), y


def simulate_custom_outcome(n, rng, make_y):
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    y = make_y(x + z + 0.5 * x * z, rng)
    return pd.DataFrame({"x": mask_by_driver(x, rankdata(y), 0.4, rng), "z": z}), y


def make_misspecified_scenario(curve):
    """The true coefficients are the least-squares fit to the population, by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    z, residual, error = (axis.ravel() for axis in np.meshgrid(nodes, nodes, nodes))
    x = 0.5 * z + residual
    design = np.array([np.ones_like(x), x, z, x * z])
    weighted = design * np.einsum("i,j,k", weights, weights, weights).ravel()
    coef = np.linalg.solve(weighted @ design.T, weighted @ curve(x + z + 0.5 * x * z, error))
    simulate = partial(
        simulate_custom_outcome, make_y=lambda eta, rng: curve(eta, rng.normal(size=len(eta)))
    )
    return Scenario(simulate, {"x": coef[1].round(3), "x:z": coef[3].round(3)}, model=GAUSSIAN)


def simulate_quadratic(n, rng):
    """The design of Bartlett, Seaman, White and Carpenter (2015)."""
    x = rng.normal(2, 1, n)
    y = 4 - 4 * x + x**2 + rng.normal(0, np.sqrt(2), n)
    return pd.DataFrame({"x": np.where(rng.random(n) < 0.3, np.nan, x)}), y


def _make_family_scenario(family, n_rows):
    suffix = "[1]" if family == "multinomial" else ""
    model = {"family": family}
    if family == "nonproportional":
        model = {"family": "ordinal", "nonproportional": ["z"]}
    coefficients = {f"x{suffix}": 0.5, f"x:z{suffix}": 0.25}
    simulate = partial(
        simulate_product, family=family, b=(0.5, 0.3, 0.25), missing=0.3, null_column=True
    )
    return Scenario(simulate, coefficients, "x * z + w + x:w", model, n_rows, ("w", "x:w"))


GAUSSIAN, ORDINAL = {"family": "gaussian"}, {"family": "ordinal"}
PRODUCT_COEFFICIENTS = {"x": 1.0, "x:z": 0.5}
FAMILIES = "gaussian binomial ordinal nonproportional multinomial poisson negbin cox weibull"

CORE = {
    "continuous": Scenario(simulate_product, PRODUCT_COEFFICIENTS, model=GAUSSIAN),
    "ordinal": Scenario(
        partial(simulate_product, family="ordinal", b=(1, 1, 1)),
        {"x": 1.0, "x:z": 1.0},
        model=ORDINAL,
    ),
    "slow (80% missing, σ = 0.3)": Scenario(
        partial(simulate_product, missing=0.8, noise=0.3), PRODUCT_COEFFICIENTS, model=GAUSSIAN
    ),
}
WIDE = {
    "10 columns, 5 incomplete": Scenario(
        simulate_ten_columns,
        {"x0:x1": 0.5, "x2:x5": 0.5},
        "x0 * x1 + x2 * x5 + x3 + x4 + x6 + x7 + x8 + x9",
        GAUSSIAN,
    )
}
BY_SHAPE = {
    f"{shape}; {model['family']}": Scenario(
        partial(simulate_product, shape=shape, family=model["family"]), {"x:z": 0.5}, model=model
    )
    for model in (GAUSSIAN, ORDINAL)
    for shape in SHAPES
}
BY_KIND = {
    **{
        f"{kind} predictor": Scenario(
            partial(simulate_categorical_product, ordered=kind == "ordinal"),
            {"g[T.b]:z": 0.5, "g[T.c]:z": 1.0},
            "g * z",
            GAUSSIAN,
        )
        for kind in ("nominal", "ordinal")
    },
    "x and a binary z incomplete": Scenario(
        simulate_two_incomplete, PRODUCT_COEFFICIENTS, model=GAUSSIAN
    ),
    "skewed errors in y": Scenario(
        partial(
            simulate_custom_outcome,
            make_y=lambda eta, rng: eta + 1.5 * rng.exponential(size=len(eta)),
        ),
        PRODUCT_COEFFICIENTS,
        model=GAUSSIAN,
    ),
    "heavy-tailed errors in y": Scenario(
        partial(simulate_custom_outcome, make_y=lambda eta, rng: eta + rng.standard_t(3, len(eta))),
        PRODUCT_COEFFICIENTS,
        model=GAUSSIAN,
    ),
    "quadratic": Scenario(
        simulate_quadratic, {"I(x ** 2)": 1.0}, "x + I(x**2)", GAUSSIAN, n_imputations=10
    ),
}
MISSPECIFIED = {
    name: make_misspecified_scenario(curve) for name, curve in NONLINEAR_OUTCOMES.items()
}
BY_FAMILY = {
    f"{family}, n = {n_rows}": _make_family_scenario(family, n_rows)
    for family in FAMILIES.split()
    for n_rows in (1000, 150)
}
