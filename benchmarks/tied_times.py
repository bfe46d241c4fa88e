"""Bias of pooled Cox coefficients when times are rounded up to a few periods.

Run ``python -m benchmarks.tied_times [n_tables]``. Each table has 1,000 rows and 40% of x missing
completely at random. The reference is the same analysis of the table before values were removed.
"""

import sys

import numpy as np
import pandas as pd

from compatimpute import InteractionCompatibleImputer
from compatimpute.data import Response
from compatimpute.families import Cox

N_ROWS = 1000
FOLLOW_UP = 2.0


def simulate_table(n_periods, is_censored, rng):
    """Return X and y. Without censoring, every row at risk in the last period has its event."""
    z = rng.normal(size=N_ROWS)
    x = 0.5 * z + rng.normal(size=N_ROWS)
    time = rng.exponential(size=N_ROWS) / np.exp(x + 0.5 * z)
    limit = np.minimum(rng.exponential(5, N_ROWS), FOLLOW_UP) if is_censored else np.inf
    period = np.ceil(np.minimum(np.minimum(time, limit) / FOLLOW_UP, 1) * n_periods)
    return pd.DataFrame({"x": x, "z": z}), pd.DataFrame({"time": period, "event": time <= limit})


def estimate_coefficients(n_periods, is_censored, seed):
    """Return the full-data and the pooled coefficient of x."""
    rng = np.random.default_rng([n_periods, seed])
    X, y = simulate_table(n_periods, is_censored, rng)
    full = Cox().fit(X.to_numpy().T, Response(*y.to_numpy(float).T), has_intercept=False).params[0]
    X["x"] = X["x"].mask(rng.random(N_ROWS) < 0.4)
    imputer = InteractionCompatibleImputer("x + z", family="cox", random_state=seed)
    return full, imputer.fit_impute(X, y, 5).pool().params["x"]


def main(n_tables=100):
    print("| periods | censoring | full data | pooled | difference |\n|---|---|---|---|---|")
    for n_periods, is_censored in [(3, True), (5, True), (10, True), (60, True), (3, False)]:
        estimates = [estimate_coefficients(n_periods, is_censored, s) for s in range(n_tables)]
        full, pooled = np.transpose(estimates)
        standard_error = np.std(pooled - full, ddof=1) / np.sqrt(n_tables)
        print(
            f"| {n_periods} | {'yes' if is_censored else 'no'} | {full.mean():.3f} "
            f"| {pooled.mean():.3f} | {np.mean(pooled - full):+.3f} ± {standard_error:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
