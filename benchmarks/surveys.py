"""Bias and coverage for informative weights and for a risk difference, and timings of the calls.

python -m benchmarks.surveys weights|risk|timing [--replicates N]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from compatimpute import Imputations, InteractionCompatibleImputer, SurveyDesign, shift_imputations

DESIGN = SurveyDesign("w", "stratum", "psu")
STRATUM_COUNT, CLUSTER_COUNT, CLUSTER_SIZE = 10, 40, 100
IMPUTATION_COUNT = 10


def draw_population(cluster_count, cluster_size, rng):
    """Return clustered rows with an inclusion probability that depends on y, x and the stratum."""
    psu = np.repeat(np.arange(cluster_count), cluster_size)
    stratum, row_count = psu % STRATUM_COUNT, len(psu)
    level = stratum / (STRATUM_COUNT - 1) - 0.5
    z = rng.integers(2, size=row_count)
    x = 0.5 * z + level + 0.3 * rng.normal(size=cluster_count)[psu] + rng.normal(size=row_count)
    error = level + 0.35 * rng.normal(size=cluster_count)[psu] + rng.normal(size=row_count)
    y = 1 + 0.5 * x + z + 0.5 * x * z + error
    log_size = (0.35 + 0.25 * np.tanh(x)) * error - level + 0.2 * rng.normal(size=row_count)
    probability = np.minimum(0.2 * np.exp(log_size), 1)
    return pd.DataFrame(
        {"x": x, "z": z, "y": y, "w": 1 / probability, "stratum": stratum, "psu": psu}
    )


def compute_census_coefficients():
    rows = draw_population(500_000, 4, np.random.default_rng(0))
    matrix = np.column_stack([np.ones(len(rows)), rows["x"], rows["z"], rows["x"] * rows["z"]])
    return np.linalg.lstsq(matrix, rows["y"])[0]


def draw_survey(rng, cluster_count=CLUSTER_COUNT):
    """Return a sample, and a copy in which x or y is missing more often at low weights."""
    rows = draw_population(cluster_count, CLUSTER_SIZE, rng)
    sample = rows[rng.random(len(rows)) < 1 / rows["w"]].reset_index(drop=True)
    log_weight, uniform = np.log(sample["w"] / 5), rng.random(len(sample))
    is_x_missing = uniform < 0.6 * expit(-2 * log_weight)
    is_y_missing = uniform > 1 - 0.4 * expit(-2 * log_weight)
    return sample, sample.assign(x=sample["x"].mask(is_x_missing), y=sample["y"].mask(is_y_missing))


def impute(rows, columns, seed, **options):
    imputer = InteractionCompatibleImputer("x * z", random_state=seed, **options)
    return imputer.fit_impute(rows[columns], rows["y"], IMPUTATION_COUNT)


def pool_with_design(imputations, rows):
    """Add the design columns that the imputer did not see, and pool under the design."""
    long = imputations.to_long()
    absent = rows[["w", "stratum", "psu"]].drop(columns=long.columns, errors="ignore")
    long = long.join(absent.set_axis(rows.index + 1), on=".id")
    return Imputations.from_long(long, "y").pool("x * z", survey=DESIGN)


def pool_survey_methods(seed):
    complete, rows = draw_survey(np.random.default_rng(seed))
    columns = ["x", "z", "w", "stratum", "psu"]
    yield "complete data", pool_with_design(impute(complete, ["x", "z"], seed), rows)
    yield "design ignored", pool_with_design(impute(rows, ["x", "z"], seed), rows)
    # Resampling by weight centres the parameters where a weighted pseudo-posterior does.
    resampled = rows.iloc[
        np.random.default_rng(seed).choice(len(rows), len(rows), p=rows["w"] / rows["w"].sum())
    ]
    imputer = InteractionCompatibleImputer("x * z", random_state=seed).fit(
        resampled[["x", "z"]], resampled["y"]
    )
    weighted = imputer.impute(rows[["x", "z"]], rows["y"], IMPUTATION_COUNT)
    yield "weighted parameters", pool_with_design(weighted, rows)
    unclustered = impute(rows, columns[:-1], seed, survey=SurveyDesign("w", "stratum"))
    yield "weight and strata terms", pool_with_design(unclustered, rows)
    yield "survey=", impute(rows, columns, seed, survey=DESIGN).pool()


def draw_cohort(row_count, rng):
    """Return rows with a confounded binary exposure z, and each row's risk difference."""
    x = rng.normal(size=row_count)
    z = 1 * (rng.random(row_count) < expit(0.6 * x))
    risks = expit(-1 + 0.8 * x), expit(1.3 * x)
    y = 1 * (rng.random(row_count) < np.choose(z, risks))
    is_missing = rng.random(row_count) < expit(-1.2 + y)
    return pd.DataFrame({"x": np.where(is_missing, np.nan, x), "z": z, "y": y}), risks[1] - risks[0]


def pool_risk_methods(seed):
    rows = draw_cohort(1000, np.random.default_rng(seed))[0]
    for name, subset in (("complete cases", rows.dropna()), ("imputed", rows)):
        yield name, impute(subset, ["x", "z"], seed).pool().estimate_marginal_effect("z")


def summarise_replicates(pool_methods, truth, replicate_count):
    """Return in per cent the bias, the paired shift from the first method, and the coverage."""
    parts = [
        pooled.summary().assign(method=name, truth=truth, seed=seed).reset_index()
        for seed in range(replicate_count)
        for name, pooled in pool_methods(seed)
    ]
    table = pd.concat(parts, ignore_index=True).eval("error = 100 * (estimate / truth - 1)")
    table["shift"] = table["error"] - table.groupby(["seed", "term"])["error"].transform("first")
    table["is_covered"] = 100.0 * table["truth"].between(table["lower"], table["upper"])
    return table.groupby(["method", "term"], sort=False).agg(
        bias=("error", "mean"),
        bias_se=("error", "sem"),
        shift=("shift", "mean"),
        shift_se=("shift", "sem"),
        coverage=("is_covered", "mean"),
        std_error=("std_error", "mean"),
        sd=("estimate", "std"),
    )


def time_calls(cluster_count):
    """Return the CPU seconds of each call on a survey with about 23 rows per cluster."""
    rows = draw_survey(np.random.default_rng(0), cluster_count)[1]
    results, seconds = {}, {"rows": len(rows)}
    calls = {
        "fit_impute, no design": lambda: impute(rows, ["x", "z"], 0),
        "fit_impute": lambda: impute(rows, ["x", "z", "w", "stratum", "psu"], 0, survey=DESIGN),
        "pool": lambda: results["fit_impute"].pool(),
        "pool, unweighted": lambda: results["fit_impute"].pool(survey=None),
        "pool, HC3": lambda: results["fit_impute"].pool(survey=None, cov_type="HC3"),
        "pool, rows": lambda: results["fit_impute"].pool("x", rows=rows["z"] == 1),
        "pool, column outcome": lambda: results["fit_impute"].pool("x ~ z"),
        "estimate_marginal_effect": lambda: results["pool"].estimate_marginal_effect("z"),
        "describe_columns": lambda: results["fit_impute"].describe_columns("z"),
        "shift_imputations, y": lambda: shift_imputations(results["fit_impute"], "y", 1),
    }
    for name, call in calls.items():
        start = time.process_time()
        results[name] = call()
        seconds[name] = time.process_time() - start
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["weights", "risk", "timing"])
    parser.add_argument("--replicates", type=int, default=500)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The imputation model lacked")
    if arguments.study == "timing":
        table = pd.DataFrame(map(time_calls, [40, 400, 2000])).T
    elif arguments.study == "weights":
        table = summarise_replicates(
            pool_survey_methods, compute_census_coefficients(), arguments.replicates
        )
    else:
        truth = draw_cohort(2_000_000, np.random.default_rng(0))[1].mean()
        table = summarise_replicates(pool_risk_methods, truth, arguments.replicates)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
