"""Clustered data: a simulation study of mixed models, and run times.

python -m benchmarks.clusters study --replicates 200
python -m benchmarks.clusters speed
"""

import argparse
import subprocess
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from compatimpute import InteractionCompatibleImputer

FORMULA = "x * w + z + (1 + x | school)"
TRUTH = {"x": 0.5, "w": 0.5, "z": 0.5, "x:w": 0.3}
RANDOM_COV = np.array([[0.5, 0.075], [0.075, 0.25]])
VARIANCES = ["var(Intercept)", "var(x)"]
FAMILIES = ("gaussian", "binomial", "ordinal")
SHAPES = ((30, 10), (100, 20))

JOMO_SCRIPT = """
suppressPackageStartupMessages({library(jomo); library(lme4)})
data <- read.csv(file("stdin"))
run <- function(sweeps) system.time(capture.output(suppressMessages(jomo.lmer(
  y ~ x * w + z + (1 + x | school), data, level = c(1, 2, 1, 1, 1),
  nburn = sweeps, nbetween = sweeps, nimp = 2, output = 0))))[["user.self"]]
invisible(run(2))
cat((run(110) - run(10)) / 200)
"""
JOMO_SWEEPS = 1000 + 19 * 1000  # its default nburn and nbetween, for 20 imputations


def simulate_table(
    family: str, cluster_count: int, cluster_size: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Series]:
    """Return a row-level x with an ICC of 0.2, a cluster-level w, a row-level z, and y."""
    school = np.arange(cluster_count).repeat(cluster_size)
    w = rng.standard_normal(cluster_count)[school]
    z, error = rng.standard_normal((2, len(school)))
    x = 0.2 * w + 0.4 * rng.standard_normal(cluster_count)[school] + 0.3 * z + 0.85 * error
    effects = rng.multivariate_normal(np.zeros(2), RANDOM_COV, cluster_count)[school]
    eta = np.array(list(TRUTH.values())) @ [x, w, z, x * w] + effects[:, 0] + effects[:, 1] * x
    if family == "gaussian":
        y = eta + rng.standard_normal(len(eta))
    else:
        cutpoints = [0.0] if family == "binomial" else [-1.5, 0.0, 1.5]
        y = np.searchsorted(cutpoints, eta + rng.logistic(size=len(eta)))
    return pd.DataFrame({"x": x, "w": w, "z": z, "school": school}), pd.Series(y, name="y")


def delete_values(
    X: pd.DataFrame, y: pd.Series, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Series]:
    """Delete 10% of y, 30% of x given the observed y, and w in 20% of the clusters."""
    y = y.mask(rng.random(len(y)) < 0.1)
    score = ((y - y.mean()) / y.std()).fillna(0.0)
    is_w_missing = rng.random(X.school.max() + 1) < 0.2
    x = X.x.mask(rng.random(len(X)) < expit(0.7 * score - 0.95))
    return X.assign(x=x, w=X.w.mask(is_w_missing[X.school])), y


def run_replicate(
    family: str, shape: tuple[int, int], seed: int, imputation_count: int
) -> list[dict]:
    """Return a record for each quantity: its full-data and its pooled estimate."""
    rng = np.random.default_rng([seed, *shape])
    X, y = simulate_table(family, *shape, rng)
    imputer = InteractionCompatibleImputer(FORMULA, family=family, random_state=seed)
    imputations = imputer.fit_impute(*delete_values(X, y, rng), imputation_count)
    pooled = imputations.pool()
    unchanged = InteractionCompatibleImputer("1", family=family).fit_impute(X, y, 2)
    full = unchanged.pool(FORMULA)
    limits, full_limits = pooled.conf_int(), full.conf_int()
    records = [
        dict(
            quantity=name,
            full=full.params[name],
            pooled=pooled.params[name],
            coverage=limits.lower[name] < value < limits.upper[name],
            full_coverage=full_limits.lower[name] < value < full_limits.upper[name],
        )
        for name, value in TRUTH.items()
    ]
    variances = [fit.variance_components.estimate for fit in (full, pooled)]
    records += [dict(quantity=v, full=variances[0][v], pooled=variances[1][v]) for v in VARIANCES]
    return [record | {"sweeps": imputer.n_iter_} for record in records]


def summarize_records(records: pd.DataFrame) -> pd.Series:
    """Return the pooled estimates' bias as a percentage of the full-data ones, and coverage."""
    full = records.full.mean()
    differences = 100 * (records.pooled - records.full) / full
    return pd.Series(
        {
            "full": full,
            "bias %": differences.mean(),
            "MC error": differences.sem(),
            "coverage %": 100 * records.coverage.astype(float).mean(),
            "full-data coverage %": 100 * records.full_coverage.astype(float).mean(),
            "sweeps": records.sweeps.median(),
        }
    )


def run_study(arguments: argparse.Namespace) -> None:
    for family in arguments.families:
        for shape in (SHAPES[index] for index in arguments.shapes):
            records = pd.DataFrame(
                record
                for seed in range(arguments.first_seed, arguments.first_seed + arguments.replicates)
                for record in run_replicate(family, shape, seed, arguments.imputations)
            )
            print(f"\n{family}, {shape[0]} x {shape[1]}, {arguments.replicates} replicates")
            summary = records.groupby("quantity", sort=False).apply(summarize_records)
            print(summary.round(2).to_string(), flush=True)


def time_imputation(cluster_count: int, cluster_size: int) -> tuple[float, pd.DataFrame]:
    """Return the CPU seconds of 20 imputations, and the incomplete table."""
    rng = np.random.default_rng(0)
    X, y = delete_values(*simulate_table("gaussian", cluster_count, cluster_size, rng), rng)
    imputer, start = InteractionCompatibleImputer(FORMULA, random_state=0), time.process_time()
    imputer.fit_impute(X, y, 20)
    seconds = time.process_time() - start
    print(f"{cluster_count} x {cluster_size}: {seconds:.2f} s, {imputer.n_iter_} sweeps")
    return seconds, X.assign(y=y)


def run_speed() -> None:
    time_imputation(30, 10)  # loads the lazy imports
    seconds, table = time_imputation(60, 20)
    result = subprocess.run(
        ["Rscript", "-e", JOMO_SCRIPT],
        input=table.to_csv(index=False),
        capture_output=True,
        text=True,
        check=True,
    )
    jomo = JOMO_SWEEPS * float(result.stdout.split()[-1])
    print(f"jomo.lmer, scaled from 200 sweeps: {jomo:.0f} s, {jomo / seconds:.0f} times as long")
    for shape in [(100, 10), (1000, 10), (10_000, 10), (100, 100), (100, 1000)]:
        time_imputation(*shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["study", "speed"])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--imputations", type=int, default=10)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--shapes", nargs="+", type=int, choices=[0, 1], default=[0, 1])
    arguments = parser.parse_args()
    warnings.simplefilter("always")
    if arguments.part == "study":
        run_study(arguments)
    else:
        run_speed()


if __name__ == "__main__":
    main()
