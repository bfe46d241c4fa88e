"""Bias and coverage of pooled estimates on simulated data.

python -m benchmarks.accuracy [STUDY ...] [--datasets N] [--only TEXT]
"""

import argparse
import time
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer

from benchmarks.report import format_markdown
from compatimpute import AdditiveBaselineImputer, Imputations
from tests import scenarios


def impute_compatible(scenario, X, y, seed, **options):
    imputer = scenario.make_imputer(random_state=seed, **options)
    return imputer.fit_impute(X, y, scenario.n_imputations)


def impute_baseline(scenario, X, y, seed, outcome):
    imputer = AdditiveBaselineImputer(outcome=outcome, random_state=seed)
    return imputer.fit_impute(X, y, scenario.n_imputations)


def impute_iterative(scenario, X, y, seed):
    """With one incomplete column, one round that skips the others draws what ten would."""
    table = X.assign(y=y)
    imputer = IterativeImputer(sample_posterior=True, skip_complete=True, max_iter=1)
    tables = [table] + [
        pd.DataFrame(
            imputer.set_params(random_state=seed + i).fit_transform(table), columns=list(table)
        )
        for i in range(scenario.n_imputations)
    ]
    long = pd.concat(tables, keys=range(len(tables)), names=[".imp", ".id"]).reset_index()
    return Imputations.from_long(long, outcome="y")


def get_exact_methods(scenario):
    return {"default": impute_compatible, "robust=False": partial(impute_compatible, robust=False)}


def get_core_methods(scenario):
    forms = ["none", "score", "products"] + ["factor"] * (scenario.model["family"] == "ordinal")
    baselines = {f"baseline, {form}": partial(impute_baseline, outcome=form) for form in forms}
    return get_exact_methods(scenario) | baselines | {"IterativeImputer": impute_iterative}


def get_shape_methods(scenario):
    return {"default": impute_compatible, "normal": partial(impute_compatible, predictors="normal")}


def get_kind_methods(scenario):
    return {
        "default": impute_compatible,
        "baseline, score": partial(impute_baseline, outcome="score"),
    }


# Each study: its scenarios, their methods, and its number of data sets.
STUDIES = {
    "core": (scenarios.CORE, get_core_methods, 500),
    "wide": (scenarios.WIDE, get_exact_methods, 200),
    "shapes": (scenarios.BY_SHAPE, get_shape_methods, 200),
    "kinds": (scenarios.BY_KIND, get_kind_methods, 500),
    "approximate": (scenarios.MISSPECIFIED, get_kind_methods, 200),
    "families": (scenarios.BY_FAMILY, lambda scenario: {"default": impute_compatible}, 500),
}


def run_replicate(name, scenario, method, number):
    """Analyse one data set. Its seed depends on the scenario and its number alone."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    X, y = scenario.simulate(scenario.n_rows, rng)
    start_time = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        imputations = method(scenario, X, y, 100 * number)
        seconds = time.process_time() - start_time
        pooled = imputations.pool(scenario.formula, **scenario.model)
    interval, result = pooled.conf_int(), {}
    for term, expected in scenario.true_coefficients.items():
        low, high = interval.loc[term]
        result |= {
            f"{term} bias": pooled.params[term] - expected,
            f"{term} cover": low <= expected <= high,
            f"{term} width": high - low,
        }
    if scenario.null_terms:
        result["D1 rejects"] = pooled.test(list(scenario.null_terms)).pvalue < 0.05
    result["unconverged"] = any(warning.category is ConvergenceWarning for warning in caught)
    return result | {"ms": 1000 * seconds}


def summarise_results(scenario, results):
    row = {}
    for index, term in enumerate(scenario.true_coefficients, 1):
        errors = results[f"{term} bias"]
        row |= {
            f"term {index}": f"{term} = {scenario.true_coefficients[term]:g}",
            f"bias {index}": f"{errors.mean():+.3f} ± {errors.sem():.3f}",
            f"coverage {index}": f"{results[f'{term} cover'].mean():.1%}",
            f"width {index}": f"{results[f'{term} width'].mean():.3f}",
        }
    if scenario.null_terms:
        row["D1 rejects"] = f"{results['D1 rejects'].mean():.1%}"
    return row | {"unconverged": results["unconverged"].sum(), "ms": round(results["ms"].mean())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--datasets", type=int, help="replace each study's own number")
    parser.add_argument("--only", default="", help="run the rows whose label contains this text")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    for study in arguments.studies:
        cases, methods, n_datasets = STUDIES[study]
        n_datasets, rows = arguments.datasets or n_datasets, []
        for name, scenario in cases.items():
            for label, method in methods(scenario).items():
                if arguments.only in f"{name}; {label}":
                    jobs = (
                        delayed(run_replicate)(name, scenario, method, i) for i in range(n_datasets)
                    )
                    results = pd.DataFrame(Parallel(n_jobs=arguments.jobs)(jobs))
                    row = {"data": name, "imputer": label} | summarise_results(scenario, results)
                    print(*row.values(), sep="; ", flush=True)
                    rows.append(row)
        print(f"\n{study}: {n_datasets} data sets\n\n{format_markdown(rows)}", flush=True)


if __name__ == "__main__":
    main()
