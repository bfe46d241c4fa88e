"""Ampute the diabetes table, then estimate an interaction after each of three imputers."""

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from compatimpute import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    ampute,
    compare_imputers,
)
from compatimpute.datasets import make_interaction

FORMULA = "bmi * bp + s5"

complete, y = load_diabetes(return_X_y=True, as_frame=True)
complete = complete[["bmi", "bp", "s5"]]
complete = (complete - complete.mean()) / complete.std()
X = ampute(complete, y, columns=["bmi", "bp"], fraction=0.3, random_state=0)

compatible = InteractionCompatibleImputer(FORMULA, random_state=0)
baseline = AdditiveBaselineImputer(random_state=0)

print("30% of bmi and of bp are deleted, more often where the disease progressed most.\n")
print(compatible.fit_impute(X, y).pool())


def impute_iteratively(X, y):
    """Run IterativeImputer 20 times, with y as a column, and stack the tables for pooling."""
    table = X.assign(y=y)
    imputer = IterativeImputer(sample_posterior=True).set_output(transform="pandas")
    tables = [imputer.set_params(random_state=seed).fit_transform(table) for seed in range(20)]
    long = pd.concat(dict(enumerate([table, *tables])), names=[".imp", ".id"]).reset_index()
    return Imputations.from_long(long, outcome="y")


def compare_estimates(complete, X, y, formula, term):
    imputer = InteractionCompatibleImputer(formula, random_state=0)
    completed = {
        "complete data": imputer.fit_impute(complete, y),
        "compatible": imputer.fit_impute(X, y),
        "additive baseline": baseline.fit_impute(X, y),
        "IterativeImputer": impute_iteratively(X, y),
    }
    rows = {name: tables.pool(formula).summary().loc[term] for name, tables in completed.items()}
    return pd.DataFrame(rows).T[["estimate", "std_error", "lower", "upper"]].round(2)


print("\nThe coefficient of bmi:bp, with its 95% interval:\n")
print(compare_estimates(complete, X, y, FORMULA, "bmi:bp"))

print("\nThe true value is unknown for real data. In this simulation, the true x:z is 0.5:\n")
simulated, outcome = make_interaction(2000, missing_fraction=0, random_state=0)
incomplete = ampute(simulated, outcome, columns="x", fraction=0.4, random_state=0)
print(compare_estimates(simulated, incomplete, outcome, "x * z", "x:z"))

imputers = {
    "compatible": compatible,
    "additive baseline": baseline,
    "IterativeImputer": IterativeImputer(),
}
model = make_pipeline(PolynomialFeatures(interaction_only=True), LinearRegression())
scores = compare_imputers(imputers, X, y, model, scoring="r2")
print("\nCross-validated R2 of a regression with interactions on diabetes, after each imputer:\n")
print(scores[["score", "score_se", "difference", "difference_se"]].round(3))
