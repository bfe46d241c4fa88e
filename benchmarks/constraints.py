"""Bias, coverage and rule violations on tables with relations between their columns.

Run ``python -m benchmarks.constraints [--replicates N] [scenario ...]``. Each table has 1,000 rows.
The bias is the mean difference from the estimate before values were removed, as a percentage of
the true coefficient. ``detection`` measures the false-positive rate and the time of detection.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

from benchmarks.report import format_markdown
from benchmarks.workloads import Workload
from compatimpute import InteractionCompatibleImputer
from compatimpute.data import Column, read_table
from compatimpute.selection import DeclaredRules, select_constraints

N_ROWS = 1000
ITEMS = ["i1", "i2", "i3", "i4"]
BAND_EDGES = [-np.inf, 50, np.inf]


class Scenario(NamedTuple):
    full: pd.DataFrame
    incomplete: pd.DataFrame
    y: np.ndarray
    formula: str
    term: str
    truth: float
    is_valid: Callable[[pd.DataFrame], pd.Series]
    options: dict


def mask_by_outcome(X, columns, y, rng, together=True):
    """Remove about 35% of the values in `columns`, more often at high y."""
    probability = expit(-0.7 + 0.7 * (y - y.mean()) / y.std())[:, None]
    mask = rng.random((len(X), 1 if together else len(columns))) < probability
    return X.assign(**X[columns].mask(np.broadcast_to(mask, (len(X), len(columns)))))


def simulate_counts(rng, missing):
    z = rng.normal(size=N_ROWS)
    means = {"a": 1.0, "b": 1.4, "c": 1.2}
    X = pd.DataFrame({name: rng.poisson(np.exp(m + 0.3 * z)) for name, m in means.items()})
    X = X.assign(total=X.sum(axis=1), z=z)
    y = (0.2 * X["a"] + 0.3 * X["c"] + 0.5 * z).to_numpy() + rng.normal(size=N_ROWS)
    incomplete = mask_by_outcome(X, missing, y, rng)
    return Scenario(
        X, incomplete, y, "a + c + z", "c", 0.3, lambda d: d.eval("a + b + c == total"), {}
    )


def simulate_scale(rng):
    z = rng.normal(size=N_ROWS)
    trait = 0.5 * z + rng.normal(size=N_ROWS)
    cuts = [-1.8, -0.6, 0.6, 1.8]
    X = pd.DataFrame({i: 1 + np.digitize(trait + rng.normal(size=N_ROWS), cuts) for i in ITEMS})
    X = X.assign(score=X.sum(axis=1), z=z)
    y = 0.3 * X["score"].to_numpy() + 0.5 * z + rng.normal(size=N_ROWS)
    incomplete = mask_by_outcome(X, ITEMS, y, rng, together=False)
    incomplete["score"] = incomplete[ITEMS].sum(axis=1, skipna=False)
    return Scenario(
        X,
        incomplete,
        y,
        "score + z",
        "score",
        0.3,
        lambda d: d[ITEMS].sum(axis=1) == d["score"],
        {},
    )


def simulate_skip_pattern(rng):
    z = rng.normal(size=N_ROWS)
    smokes = (rng.random(N_ROWS) < expit(z - 0.5)).astype(float)
    daily = smokes * np.ceil(rng.lognormal(2.6 + 0.2 * z, 0.45))
    X = pd.DataFrame({"smokes": smokes, "daily": daily, "z": z})
    y = 1.2 * smokes + 0.05 * daily + 0.5 * z + rng.normal(size=N_ROWS)
    incomplete = mask_by_outcome(X, ["smokes", "daily"], y, rng, together=False)
    incomplete["daily"] = incomplete["daily"].mask(incomplete["smokes"] != 1)
    options = {"skip_patterns": {"daily": ("smokes == 0", 0)}}
    return Scenario(
        X,
        incomplete,
        y,
        "smokes + daily + z",
        "smokes",
        1.2,
        lambda d: (d["smokes"] == 0) == (d["daily"] == 0),
        options,
    )


def simulate_onset(rng):
    z = rng.normal(size=N_ROWS)
    age = np.rint(np.maximum(55 + 5 * z + rng.normal(0, 10, N_ROWS), 18))
    X = pd.DataFrame({"age": age, "onset": np.rint(age * rng.beta(5, 1.2, N_ROWS)), "z": z})
    y = (0.08 * X["onset"] - 0.03 * age + 0.5 * z).to_numpy() + rng.normal(size=N_ROWS)
    incomplete = mask_by_outcome(X, ["onset"], y, rng)
    incomplete["age"] = incomplete["age"].mask(rng.random(N_ROWS) < 0.1)
    options = {"bounds": {"onset": (0, "age")}}
    return Scenario(
        X,
        incomplete,
        y,
        "onset + age + z",
        "onset",
        0.08,
        lambda d: d["onset"] <= d["age"],
        options,
    )


def simulate_detection_limit(rng):
    z = rng.normal(size=N_ROWS)
    X = pd.DataFrame({"x": np.exp(-0.17 + 0.5 * z + 0.87 * rng.normal(size=N_ROWS)), "z": z})
    y = 0.5 * np.log(X["x"].to_numpy()) + 0.5 * z + rng.normal(size=N_ROWS)
    is_censored, options = X["x"] < 0.5, {"missing_bounds": {"x": (0, 0.5)}}
    incomplete = X.assign(x=X["x"].mask(is_censored))
    return Scenario(
        X,
        incomplete,
        y,
        "np.log(x) + z",
        "np.log(x)",
        0.5,
        lambda d: (d["x"] <= 0.5) == is_censored,
        options,
    )


def simulate_band(rng):
    z = rng.normal(size=N_ROWS)
    age = np.rint(50 + 5 * z + rng.normal(0, 10, N_ROWS))
    X = pd.DataFrame({"age": age, "band": pd.cut(age, BAND_EDGES, labels=False), "z": z})
    y = (0.04 * age + X["band"] * (0.5 + 0.5 * z) + 0.5 * z).to_numpy() + rng.normal(size=N_ROWS)
    incomplete = mask_by_outcome(X, ["age", "band"], y, rng)
    return Scenario(
        X,
        incomplete,
        y,
        "age + band * z",
        "band:z",
        0.5,
        lambda d: (d["age"] > 50) == d["band"],
        {},
    )


SCENARIOS = {
    "one_part": lambda rng: simulate_counts(rng, ["c"]),
    "all_parts": lambda rng: simulate_counts(rng, ["a", "b", "c"]),
    "scale": simulate_scale,
    "skip_pattern": simulate_skip_pattern,
    "onset": simulate_onset,
    "detection_limit": simulate_detection_limit,
    "band": simulate_band,
}


def run_replicate(simulate, seed):
    """Return the relative error, the coverage, the violation count and the CPU time."""
    case = simulate(np.random.default_rng(seed))
    start = time.process_time()
    imputer = InteractionCompatibleImputer(case.formula, random_state=seed, **case.options)
    imputations = imputer.fit_impute(case.incomplete, case.y, 10)
    seconds, pooled = time.process_time() - start, imputations.pool()
    full = smf.ols(f"y ~ {case.formula}", case.full.assign(y=case.y)).fit().params[case.term]
    low, high = np.asarray(pooled.conf_int().loc[case.term])
    violations = sum((~case.is_valid(table)).sum() for table in imputations)
    error = (pooled.params[case.term] - full) / case.truth
    return error, low <= case.truth <= high, violations, seconds


def measure_scenario(name, n_replicates):
    results = [run_replicate(SCENARIOS[name], seed) for seed in range(n_replicates)]
    errors, covered, violations, seconds = np.transpose(results)
    bias, standard_error = 100 * errors.mean(), 100 * errors.std(ddof=1) / np.sqrt(n_replicates)
    return {
        "scenario": name,
        "bias, %": f"{bias:+.1f} ± {standard_error:.1f}",
        "coverage, %": f"{100 * covered.mean():.1f}",
        "violations": int(violations.sum()),
        "seconds": f"{np.median(seconds):.2f}",
    }


def simulate_unrelated_table(rng):
    """Return a (columns, rows) table of correlated columns of mixed types, with no relation."""
    n_rows, n_columns = int(rng.choice([30, 60, 150, 600])), rng.integers(3, 13)
    correlation = rng.uniform(0, 0.9)
    latent = np.sqrt(correlation) * rng.normal(size=n_rows)
    latent = latent + np.sqrt(1 - correlation) * rng.normal(size=(n_columns, n_rows))
    converters = [
        lambda x: x,
        lambda x: np.exp(x).round(1),
        lambda x: x > rng.uniform(0, 2),
        lambda x: np.digitize(x, [-1, 0, 1]),
        lambda x: rng.poisson(np.exp(x)),
    ]
    table = np.array([converters[rng.integers(len(converters))](x) for x in latent], dtype=float)
    return np.where(rng.random(table.shape) < rng.uniform(0, 0.3), np.nan, table)


def measure_detection(n_replicates):
    n_tables, n_false = 20 * n_replicates, 0
    for seed in range(n_tables):
        table = simulate_unrelated_table(np.random.default_rng(seed))
        columns = [Column(f"x{j}") for j in range(len(table))]
        n_false += bool(select_constraints(table, columns, DeclaredRules()).descriptions)
    print(f"A relation was reported in {n_false} of {n_tables} tables that have none.")
    X, y = Workload(3000, 40, 40, 1).make_data()
    table, imputer = read_table(X), InteractionCompatibleImputer(random_state=0)
    for name, run in {
        "detection": lambda: select_constraints(table.values.T, table.columns, DeclaredRules()),
        "fit_transform": lambda: imputer.fit_transform(X, y),
    }.items():
        seconds = min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3))
        print(f"{name} on 3,000 rows and 40 incomplete columns: {seconds:.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*SCENARIOS, "detection"])
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    names = arguments.names or [*SCENARIOS, "detection"]
    if rows := [measure_scenario(n, arguments.replicates) for n in names if n in SCENARIOS]:
        print(format_markdown(rows))
    if "detection" in names:
        measure_detection(arguments.replicates)


if __name__ == "__main__":
    main()
