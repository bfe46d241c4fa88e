"""Wall-clock time of this package and its peers, on one thread.

python -m benchmarks.speed [peers] [pipeline] [scale] [calls]
"""

import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.peers import time_call
from benchmarks.report import format_markdown
from benchmarks.workloads import Workload, make_survey_table
from compatimpute import InteractionCompatibleImputer

SMALL = Workload(1000, 3, 1, 1, missing_proportion=0.3)
LARGE = Workload(20_000, 10, 5, 3)
ORDINAL = Workload(5000, 6, 3, 1, "ordinal")
WIDE = Workload(5000, 200, 50, 0)
# Each workload's R peers, and how many of the 20 imputations the peers are timed on.
PEER_WORKLOADS = {
    SMALL: (["smcfcs", "mice"], 20),
    LARGE: (["smcfcs", "mice"], 2),
    ORDINAL: (["jomo", "mice"], 4),
    replace(ORDINAL, family="binomial"): (["smcfcs", "mice"], 4),
    replace(ORDINAL, family="cox"): (["smcfcs", "mice"], 2),
}


SEED_COUNT = 5


def make_seeded_imputer(formula, **options):
    """Each call takes a new seed from the generator, since the number of sweeps varies with it."""
    return InteractionCompatibleImputer(formula, random_state=np.random.default_rng(0), **options)


def make_imputer(workload, **options):
    return make_seeded_imputer(workload.formula, family=workload.family, **options)


def format_duration(time):
    return f"{time:.2f} s" if time >= 1 else f"{1000 * time:.3g} ms"


def format_peer_time(time, peer):
    return (
        "skipped"
        if peer is None
        else f"{format_duration(peer)} ({peer / time:,.{int(peer < 20 * time)}f}×)"
    )


def compare_with_peers():
    """20 imputations. Ours include the convergence check; the peers run 10 sweeps."""
    for workload, (packages, runs) in PEER_WORKLOADS.items():
        (X, y), imputer = workload.make_data(), make_imputer(workload)
        time, table = time_call(partial(imputer.fit_impute, X, y), 3), peers.append_outcome(X, y)
        others = {
            "IterativeImputer": peers.time_iterative_imputer(table, runs),
            "skip_complete": peers.time_iterative_imputer(table, runs, skip_complete=True),
            "statsmodels": peers.time_statsmodels_mice(table, runs),
        } | {package: peers.time_r_package(package, table, workload, runs) for package in packages}
        row = {"table": workload, "peer runs": runs, "ours": format_duration(time)}
        yield row | {name: format_peer_time(time, peer) for name, peer in others.items()}
    X, y, formula = make_survey_table(50_000)
    encoded = pd.get_dummies(X, drop_first=True).astype(float)
    for name, missing_mask in X.isna().items():
        encoded.loc[missing_mask, encoded.columns.str.startswith(name)] = np.nan
    yield _compare_with_iterative("50,000 × 10 survey", X, y, formula, encoded, sweeps=10)
    X, y = WIDE.make_data()
    yield _compare_with_iterative(f"{WIDE}, formula=None", X, y, None, X, sweeps=1)


def _compare_with_iterative(name, X, y, formula, encoded, sweeps):
    time = time_call(partial(make_seeded_imputer(formula).fit_impute, X, y), min_repeats=3)
    run = partial(peers.time_iterative_imputer, encoded.assign(y=y), 1, sweeps)
    return {
        "table": name,
        "peer runs": sweeps / peers.SWEEP_COUNT,
        "ours": format_duration(time),
        "IterativeImputer": format_peer_time(time, run()),
        "skip_complete": format_peer_time(time, run(skip_complete=True)),
    }


def time_pipeline_calls():
    """One completed table, against IterativeImputer on its defaults."""
    for workload in (SMALL, LARGE, ORDINAL):
        X, y = workload.make_data()
        imputer, peer = make_imputer(workload), IterativeImputer(random_state=0)
        for call, arguments in [("fit_transform", (X, y)), ("transform", (X,))]:
            time, other = (
                time_call(partial(getattr(i, call), *arguments)) for i in (imputer, peer)
            )
            yield {
                "table": workload,
                "call": call,
                "ours": format_duration(time),
                "IterativeImputer": format_peer_time(time, other),
            }


def _measure_time_and_memory(workload, n_jobs):
    (X, y), imputer = workload.make_data(), make_imputer(workload, n_jobs=n_jobs)
    imputer.fit_impute(X[:20_000], y[:20_000])  # start the workers
    time = time_call(lambda: imputer.fit_impute(X, y), min_seconds=10)
    return time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def time_large_tables():
    """20 imputations, each row in a process of its own, whose peak memory includes the table."""
    for n_rows, n_jobs in [(100_000, 1), (1_000_000, 1), (1_000_000, 2)]:
        workload = replace(LARGE, n_rows=n_rows)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            time, memory = process.submit(_measure_time_and_memory, workload, n_jobs).result()
        row = {"table": workload, "workers": n_jobs, "time": format_duration(time)}
        yield row | {"peak memory": f"{memory:.2f} GiB" if n_jobs == 1 else ""}


def _generate_call_cases():
    for workload in (SMALL, LARGE):
        for variant in (workload, replace(workload, skewed=True)):
            yield variant, make_imputer(variant), *variant.make_data()
    for family in ("binomial", "ordinal", "multinomial", "poisson", "negbin", "cox", "weibull"):
        workload = Workload(3000, 8, 4, 2, family)
        yield workload, make_imputer(workload), *workload.make_data()
    workload = Workload(3000, 8, 4, 2)
    formula = "bs(x0, df=4) + x1 * I(x2**2) + x1:x3:x4"
    yield (
        f"{workload}, `{formula}`",
        make_imputer(workload).set_params(formula=formula),
        *workload.make_data(),
    )
    for n_rows in (500, 50_000):
        X, y, formula = make_survey_table(n_rows)
        yield f"{n_rows:,} × 10 survey", make_seeded_imputer(formula), X, y
    workload = Workload(2000, 60, 20, 5)
    yield (
        f"{workload}, formula=None",
        make_imputer(workload).set_params(formula=None),
        *workload.make_data(),
    )


def time_public_calls():
    """Each call that users make; the survey table has a column of every kind."""
    for name, imputer, X, y in _generate_call_cases():
        imputations = imputer.fit_impute(X, y)
        calls = {
            "fit": partial(imputer.fit, X, y),
            "fit_impute": partial(imputer.fit_impute, X, y),
            "transform": partial(imputer.transform, X),
            "one row": partial(imputer.transform, X[X.isna().any(axis=1)][:1]),
            "impute": partial(imputer.impute, X, y),
            "pool": imputations.pool,
            "diagnose": imputations.diagnose,
        }
        yield {"table": name} | {
            label: format_duration(time_call(call, 0.3, SEED_COUNT))
            for label, call in calls.items()
        }
    for module in ("sklearn.impute", "compatimpute"):
        command = [sys.executable, "-c", f"import {module}"]
        yield {
            "table": f"`import {module}`",
            "fit": format_duration(time_call(partial(subprocess.run, command), 3)),
        }


PARTS = {
    "peers": compare_with_peers,
    "pipeline": time_pipeline_calls,
    "scale": time_large_tables,
    "calls": time_public_calls,
}

if __name__ == "__main__":
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # for R and the workers
    with threadpool_limits(1):
        for part in sys.argv[1:] or PARTS:
            print(f"\n{PARTS[part].__doc__}\n\n{format_markdown(list(PARTS[part]()))}", flush=True)
