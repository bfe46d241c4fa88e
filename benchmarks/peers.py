"""Seconds that other imputers take for 20 imputations of 10 sweeps.

Their imputations are independent chains, so each is timed on `run_count` of them and scaled.
"""

import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
from sklearn.impute import IterativeImputer
from statsmodels.imputation.mice import MICEData

IMPUTATION_COUNT, SWEEP_COUNT = 20, 10
EXIT_NOT_INSTALLED = 3


def time_call(call, min_seconds=1.0, min_repeats=1):
    """Return the median time of a call, over at least `min_seconds` and `min_repeats`."""
    times = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn|statsmodels")
        while sum(times) < min_seconds or len(times) < min_repeats:
            start_time = time.perf_counter()
            call()
            times.append(time.perf_counter() - start_time)
    return sorted(times)[len(times) // 2]


def append_outcome(X, y):
    return X.join(y) if isinstance(y, pd.DataFrame) else X.assign(y=y)


def time_iterative_imputer(table, run_count, sweeps=SWEEP_COUNT, **options):
    def run_imputer():
        for seed in range(run_count):
            imputer = IterativeImputer(sample_posterior=True, max_iter=sweeps, random_state=seed)
            imputer.set_params(**options).fit_transform(table)

    return time_call(run_imputer) * IMPUTATION_COUNT / run_count * SWEEP_COUNT / sweeps


def time_statsmodels_mice(table, run_count):
    return (
        time_call(lambda: MICEData(table).update_all(run_count * SWEEP_COUNT))
        * IMPUTATION_COUNT
        / run_count
    )


def time_r_package(peer, table, workload, run_count):
    """Return None if R or the package is not installed."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        table.to_csv(path, index=False)
        arguments = [
            peer,
            path,
            workload.family,
            workload.formula,
            str(run_count),
            str(SWEEP_COUNT),
        ]
        command = ["Rscript", Path(__file__).with_suffix(".R"), *arguments]
        process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if process.returncode == EXIT_NOT_INSTALLED:
        return None
    process.check_returncode()
    return float(process.stdout.split()[-1]) * IMPUTATION_COUNT / run_count
