"""Tables for timing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests.scenarios import simulate_outcome


@dataclass(frozen=True)
class Workload:
    """Correlated normal columns, the first few incomplete, and products of neighbouring pairs."""

    n_rows: int
    n_columns: int
    n_incomplete: int
    n_products: int
    family: str = "gaussian"
    missing_proportion: float = 0.2
    skewed: bool = False

    def __str__(self):
        size, skew = f"{self.n_rows:,} × {self.n_columns}", ", skewed" * self.skewed
        return f"{size}, {self.n_incomplete} incomplete, {self.family}{skew}"

    @property
    def formula(self):
        products = [f"x{2 * k}:x{2 * k + 1}" for k in range(self.n_products)]
        return " + ".join([f"x{j}" for j in range(self.n_columns)] + products)

    def make_data(self, seed=0):
        rng, n = np.random.default_rng(seed), self.n_rows
        X = 0.5 * rng.normal(size=(n, 1)) + rng.normal(size=(n, self.n_columns))
        for j in range(self.n_incomplete * self.skewed):  # lognormal and skewed errors in turn
            X[:, j] = X[:, j] / 2 + rng.exponential(size=n) if j % 2 else np.exp(0.7 * X[:, j])
        eta = X.sum(axis=1) / np.sqrt(self.n_columns)
        eta += 0.4 * sum(X[:, 2 * k] * X[:, 2 * k + 1] for k in range(self.n_products))
        if self.family == "ordinal":
            y = pd.qcut(eta + rng.logistic(size=n), 5, labels=False) + 1
        else:
            y, _ = simulate_outcome(
                self.family, eta if self.family == "gaussian" else eta / 2, X[:, -1], rng
            )
        X[:, : self.n_incomplete][rng.random((n, self.n_incomplete)) < self.missing_proportion] = (
            np.nan
        )
        return pd.DataFrame(X).add_prefix("x"), y


def make_survey_table(n_rows, seed=0):
    """Ten mixed columns, seven of them incomplete, and a continuous outcome."""
    rng = np.random.default_rng(seed)
    latent = 0.5 * rng.normal(size=n_rows) + rng.normal(size=(10, n_rows))

    def discretise(values, labels, ordered=False):
        return pd.Categorical(pd.qcut(values, len(labels), labels), ordered=ordered)

    X = pd.DataFrame(
        {
            "income": np.round(np.exp(10 + 0.6 * latent[0]), -1),
            "bmi": np.round(26 + 4 * latent[1], 1),
            "smoker": pd.array(latent[2] > 0.7, dtype="boolean"),
            "region": discretise(latent[3], ["north", "east", "south", "west", "isles"]),
            "education": discretise(
                latent[4], ["none", "school", "college", "degree"], ordered=True
            ),
            "visits": rng.poisson(rng.gamma(2, np.exp(0.3 * latent[5]))).astype(float),
            "alcohol": (latent[6] > -0.3) * np.round(np.exp(1 + 0.5 * rng.normal(size=n_rows)), 2),
            "age": np.clip(np.rint(50 + 12 * latent[7]), 18, 99),
            "sex": discretise(latent[8], ["female", "male"]),
            "health": np.digitize(latent[9], [-1.2, -0.4, 0.4, 1.2]) + 1,
        }
    )
    y = 0.3 * latent.sum(axis=0) + 0.5 * latent[1] * (latent[2] > 0.7) + rng.normal(size=n_rows)
    for name in X.columns[:7]:
        X[name] = X[name].mask(rng.random(n_rows) < 0.15)
    return (
        X,
        y,
        "bmi * smoker + log(income) + region + education + visits + alcohol + age * sex + health",
    )
