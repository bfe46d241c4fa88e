"""Delayed entry and competing risks: bias and coverage, agreement with smcfcs, and run time.

Run ``python -m benchmarks.survival {accuracy,smcfcs,timing} [--replicates N]``. For ``smcfcs``, N
is its number of imputations. About 40% of x is missing, at a rate that depends on the event code.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.report import format_markdown
from compatimpute import InteractionCompatibleImputer

ROW_COUNT, HORIZON = 1000, 0.5
COEFFICIENTS = np.array([[1.0, 0.5], [-1.0, 0.5]])  # (causes, terms x and z)
NEW_ROW = pd.DataFrame({"x": [0.5], "z": [0.0], "site": ["a"]})
# Each scenario's number of causes, and whether it has delayed entry and strata.
SCENARIOS = {"delayed entry, strata": (1, True), "competing risks": (2, False), "both": (2, True)}


def simulate_cohort(row_count, cause_count, is_truncated, rng):
    """Return X and y. Under truncation, rows with an event before their entry are not sampled."""
    size = 10 * row_count
    z, is_b = rng.normal(size=size), is_truncated & (rng.random(size) < 0.5)
    x = 0.5 * z + rng.normal(size=size)
    entry = is_truncated * np.maximum(rng.uniform(-0.2, 1, size), 0)
    rates = np.exp(COEFFICIENTS[:cause_count] @ [x, z])
    latent = (rng.exponential(size=rates.shape) / rates) ** np.where(is_b, 0.5, 1)
    times = np.vstack([entry + rng.exponential(2, size), latent])
    y = pd.DataFrame({"time": times.min(axis=0), "status": times.argmin(axis=0)})
    is_missing = rng.random(size) < np.take([0.2, 0.5, 0.35], y.status)
    X = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "z": z})
    if is_truncated:
        X = X.assign(site=np.where(is_b, "b", "a"), entry=entry)
    rows = np.flatnonzero(y.time > entry)[:row_count]
    return X.iloc[rows], y.iloc[rows]


def create_imputer(is_truncated, seed):
    if is_truncated:
        return InteractionCompatibleImputer(
            "x + z + strata(site)", entry="entry", random_state=seed
        )
    return InteractionCompatibleImputer("x + z", random_state=seed)


def compute_true_curve(cause_count):
    """Return NEW_ROW's survival, or each cause's cumulative incidence, at HORIZON."""
    rates = np.exp(COEFFICIENTS[:cause_count] @ NEW_ROW.loc[0, ["x", "z"]].to_numpy(float))
    survival = np.exp(-rates.sum() * HORIZON)
    return [survival] if cause_count == 1 else rates / rates.sum() * (1 - survival)


def measure_accuracy(replicates):
    for name, (cause_count, is_truncated) in SCENARIOS.items():
        tables = []
        for seed in range(replicates):
            X, y = simulate_cohort(
                ROW_COUNT, cause_count, is_truncated, np.random.default_rng(seed)
            )
            pooled = create_imputer(is_truncated, seed).fit_impute(X, y, 10).pool()
            curves = pooled.predict_survival(NEW_ROW.set_axis(["curve"]), HORIZON)
            tables.append(pd.concat([pooled.summary(), curves.summary()]))
        truths = [*COEFFICIENTS[:cause_count].ravel(), *compute_true_curve(cause_count)]
        groups = pd.concat(tables).groupby("term", sort=False)
        for (term, table), truth in zip(groups, truths, strict=True):
            errors = table.estimate / truth - 1
            yield {
                "design": name,
                "term": term,
                "bias": f"{errors.mean():+.1%} ± {errors.sem():.1%}",
                "coverage": f"{((table.lower < truth) & (truth < table.upper)).mean():.1%}",
            }


def time_call(function, *arguments):
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


def compare_with_smcfcs(replicates):
    X, y = simulate_cohort(ROW_COUNT, 2, False, np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as directory:
        X.join(y).to_csv(path := Path(directory, "table.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), path, str(replicates)]
        *values, r_seconds = map(float, subprocess.check_output(command, text=True).split())
    pooled = create_imputer(False, 0).fit_impute(X, y, 200).pool()
    for term, estimate, error in zip(
        pooled.params.index, *np.reshape(values, (2, -1)), strict=True
    ):
        yield {
            "quantity": term,
            "compatimpute": f"{pooled.params[term]:.3f} ± {pooled.mc_error[term]:.3f}",
            "smcfcs": f"{estimate:.3f} ± {error:.3f}",
        }
    runs = (time_call(create_imputer(False, seed).fit_impute, X, y, 20) for seed in range(5))
    seconds, r_seconds = np.median([run[1] for run in runs]), r_seconds * 20 / replicates
    yield {
        "quantity": "CPU seconds for 20 imputations",
        "compatimpute": f"{seconds:.3f}",
        "smcfcs": f"{r_seconds:.1f} ({r_seconds / seconds:.0f}×)",
    }


def measure_timing(_):
    for row_count in (1000, 10_000, 100_000):
        X, y = simulate_cohort(row_count, 2, True, np.random.default_rng(0))
        imputations, impute = time_call(create_imputer(True, 0).fit_impute, X, y, 10)
        pooled, pool = time_call(imputations.pool)
        seconds = {
            "fit_impute": impute,
            "pool": pool,
            "predict_survival": time_call(pooled.predict_survival, NEW_ROW)[1],
            "diagnose": time_call(imputations.diagnose)[1],
        }
        yield {"rows": f"{row_count:,}", **{name: f"{s:.2f} s" for name, s in seconds.items()}}


def main():
    parts = {
        "accuracy": (measure_accuracy, 500),
        "smcfcs": (compare_with_smcfcs, 20),
        "timing": (measure_timing, 1),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--replicates", type=int)
    arguments = parser.parse_args()
    measure, default = parts[arguments.part]
    print(format_markdown(list(measure(arguments.replicates or default))))


if __name__ == "__main__":
    main()
