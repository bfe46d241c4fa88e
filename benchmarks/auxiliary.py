"""Bias, coverage and interval width with columns outside a correct formula, `x * z`.

python -m benchmarks.auxiliary [--replicates N]
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from benchmarks.report import format_markdown
from compatimpute import InteractionCompatibleImputer

TRUTH = pd.Series({"x": 1.0, "x:z": 0.5})


def make_proxy(x, y, is_missing, rng):
    return [y + 0.484 * y.std() * rng.normal(size=len(y))]


def make_items(x, y, is_missing, rng):
    noise = rng.normal(size=(4, len(y)))
    return y / 4 + noise - noise.mean(axis=0)


def make_predictor(x, y, is_missing, rng):
    return [10 + x + rng.normal(size=len(x))]


def make_mistyped(x, y, is_missing, rng):
    (column,) = make_predictor(x, y, is_missing, rng)
    column[is_missing.argmax()] *= 10
    return [column]


# The row count, and a function that returns the auxiliary columns.
DESIGNS = {
    "none, n = 500": (500, lambda x, y, is_missing, rng: []),
    "10 + x + noise, n = 500": (500, make_predictor),
    "the same, with one cell ten times too large": (500, make_mistyped),
    "correlation 0.9 with y, n = 1,000": (1000, make_proxy),
    "four items that sum to y, n = 1,000": (1000, make_items),
    "x + y + noise, n = 1,000": (1000, lambda x, y, _, rng: [x + y + rng.normal(size=len(x))]),
    "40 of noise, n = 200": (200, lambda x, y, _, rng: rng.normal(size=(40, len(x)))),
    "100 of noise, n = 500": (500, lambda x, y, _, rng: rng.normal(size=(100, len(x)))),
}


def run_replicate(row_count, make_columns, number):
    rng = np.random.default_rng([row_count, number])
    z = rng.normal(size=row_count)
    x = 0.5 * z + rng.normal(size=row_count)
    y = x + z + 0.5 * x * z + rng.normal(size=row_count)
    is_missing = rng.random(row_count) < expit(-0.5 + (y - y.mean()) / y.std())
    columns = {f"a{k}": a for k, a in enumerate(make_columns(x, y, is_missing, rng))}
    X = pd.DataFrame({"x": np.where(is_missing, np.nan, x), "z": z} | columns)
    pooled = InteractionCompatibleImputer("x * z", random_state=number).fit_impute(X, y).pool()
    lower, upper = pooled.conf_int().loc[TRUTH.index].T.to_numpy()
    return [pooled.params[TRUTH.index] - TRUTH, (lower < TRUTH) & (upper > TRUTH), upper - lower]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    numbers, rows = range(parser.parse_args().replicates), []
    for name, design in DESIGNS.items():
        results = np.array([run_replicate(*design, number) for number in numbers], dtype=float)
        rows.append({"auxiliary columns": name})
        for term, (bias, coverage, width) in zip(TRUTH.index, results.mean(axis=0).T, strict=True):
            rows[-1][f"{term}: bias, coverage, width"] = f"{bias:+.3f}, {coverage:.0%}, {width:.3f}"
    print(format_markdown(rows))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
