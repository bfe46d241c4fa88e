"""`InteractionCompatibleImputer()` as a replacement for `IterativeImputer()` on real tables.

python -m benchmarks.pipelines [speed] [error] [scaling] [--only TABLE_OR_GROUP ...] [--cache DIR]

We get each table as it loads. The peers and the downstream models get its one-hot encoding.
"""

import argparse
import time
import warnings
from dataclasses import astuple
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.stats import gmean, sem
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.cache import open_cache
from benchmarks.real_tables import TABLES
from benchmarks.report import format_markdown
from benchmarks.workloads import Workload
from compatimpute import InteractionCompatibleImputer

MAX_CROSS_VALIDATION_ROWS = 2000
MIN_ROWS_PER_LEVEL = 10
OURS = InteractionCompatibleImputer(random_state=0, verbose=False)
PEERS = {
    "IterativeImputer": IterativeImputer(random_state=0),
    "SimpleImputer": SimpleImputer(add_indicator=True),
    "native": FunctionTransformer(),
}


def make_one_hot_encoder(X):
    """Return a stateless encoder for X's levels, under which a missing label gives NaN columns.

    It drops identifiers and dates (text with under MIN_ROWS_PER_LEVEL rows per level), whose
    hundreds of indicators would only slow the peers down.
    """
    numeric_columns = list(X.select_dtypes("number"))
    levels = {name: np.unique(X[name].dropna()) for name in X if name not in numeric_columns}

    def encode_rows(rows):
        blocks = [rows[numeric_columns].to_numpy(float)]
        for name, labels in levels.items():
            if len(X) >= MIN_ROWS_PER_LEVEL * len(labels):
                indicators = rows[[name]].to_numpy(object) == labels[1:]
                blocks.append(np.where(rows[[name]].isna(), np.nan, indicators))
        return np.hstack(blocks)

    return FunctionTransformer(encode_rows)


def time_fit_transform(imputer, X, y):
    """Return the median CPU seconds of up to 5 calls in 1 second, and whether all converged."""
    times = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        while sum(times) < 1 and len(times) < 5:
            start_time = time.process_time()
            clone(imputer).fit_transform(X, y)
            times.append(time.process_time() - start_time)
    return np.median(times), not any(w.category is ConvergenceWarning for w in caught)


def measure_speed(tables, cache):
    """CPU seconds of `fit_transform` on the whole table."""
    ratios = []
    for table in tables:
        X, y = table.load_data()
        encoded = make_one_hot_encoder(X).transform(X)
        time_peer = partial(time_fit_transform, PEERS["IterativeImputer"], encoded, y)
        peer_seconds, _ = cache(("peer seconds", astuple(table)), time_peer)
        row = {"table": table.name, "size": f"{len(X):,} × {X.shape[1]}"}
        row |= {"missing": f"{X.isna().mean(axis=None):.1%}", "peer": f"{peer_seconds:.2f}"}
        try:
            seconds, is_converged = time_fit_transform(OURS, X, y)
        except ValueError as error:
            yield row | {"ours": f"failed: {error}"}
            continue
        ratios.append(seconds / peer_seconds)
        yield row | {
            "ours": f"{seconds:.2f}",
            "ratio": f"{ratios[-1]:.2f}",
            "converged": is_converged,
        }
    if ratios:
        yield {"table": f"geometric mean of {len(ratios)}", "ratio": f"{gmean(ratios):.2f}"}


def make_downstream_models(is_classification):
    """Return the linear model and the boosted trees, by name."""
    linear = (
        LogisticRegression(max_iter=500) if is_classification else RidgeCV(np.logspace(-2, 4, 13))
    )
    trees = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    return {
        "linear": make_pipeline(StandardScaler(), linear),
        "boosting": trees(max_iter=60, max_depth=4, random_state=0),
    }


def compute_row_losses(model, X, y):
    """Return each row's squared error, or its Brier score for a classifier."""
    if hasattr(model, "classes_"):
        return ((model.predict_proba(X) - (y[:, None] == model.classes_)) ** 2).sum(axis=1)
    return (model.predict(X) - y) ** 2


def cross_validate_method(table, method):
    """Return {downstream model: test loss of each row}, and the ConvergenceWarning count."""
    X, y = table.load_data()
    encoder, models = make_one_hot_encoder(X), make_downstream_models(not is_numeric_dtype(y))
    X = X.sample(min(len(X), MAX_CROSS_VALIDATION_ROWS), random_state=0)
    y = y[X.index].to_numpy()
    steps = (clone(OURS), encoder) if method == "ours" else (encoder, clone(PEERS[method]))
    imputer, warning_count = make_pipeline(*steps), 0
    if method == "native":
        del models["linear"]
    losses = {name: np.empty(len(y)) for name in models}
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        with warnings.catch_warnings(record=True, action="always") as caught:
            X_train = imputer.fit_transform(X.iloc[train], y[train])
            X_test = imputer.transform(X.iloc[test])
        warning_count += any(w.category is ConvergenceWarning for w in caught)
        for name, model in models.items():
            losses[name][test] = compute_row_losses(model.fit(X_train, y[train]), X_test, y[test])
    return losses, warning_count


def measure_error(tables, cache):
    """Five-fold test error as a ratio to IterativeImputer's, ± the SE of the paired row losses.

    "worse" marks where ours is higher by more than both 2% and two standard errors.
    """
    ratios = []
    for table in tables:
        losses = {}
        for peer in PEERS:
            run_peer = partial(cross_validate_method, table, peer)
            losses[peer], _ = cache(("peer losses", astuple(table), peer), run_peer)
        try:
            losses["ours"], warning_count = cross_validate_method(table, "ours")
            status = f"{warning_count} unconverged folds" if warning_count else ""
        except ValueError as error:
            status = f"failed: {error}"
        for model, reference in losses.pop("IterativeImputer").items():
            row = {"table": table.name, "model": model, "reference": f"{reference.mean():.4g}"}
            row["status"] = status
            for method in (method for method in losses if model in losses[method]):
                differences = (losses[method][model] - reference) / reference.mean()
                ratio, standard_error = 1 + differences.mean(), sem(differences)
                row[method] = f"{ratio:.3f} ± {standard_error:.3f}"
                if method == "ours" and ratio - 1 > max(0.02, 2 * standard_error):
                    row[method] += " worse"
                ratios.append({"model": model, "method": method, "ratio": ratio})
            yield row
    for model, part in pd.DataFrame(ratios).groupby("model", sort=False):
        means = part.groupby("method")["ratio"].agg(lambda r: f"{gmean(r):.3f} of {len(r)}")
        yield {"table": "geometric mean", "model": model} | means.to_dict()


def make_factor_table(level_count, row_count=3000):
    """Return X with a 20% missing factor that shifts three numeric columns, and y."""
    rng = np.random.default_rng(0)
    codes = rng.integers(level_count, size=row_count)
    effects = 0.5 * rng.normal(size=(level_count, 4))[codes] + rng.normal(size=(row_count, 4))
    factor = pd.Series(codes).map("level{}".format).mask(rng.random(row_count) < 0.2)
    return pd.DataFrame(effects[:, :3]).add_prefix("x").assign(factor=factor), effects.sum(axis=1)


def measure_scaling(tables, cache):
    """CPU seconds of `fit_transform` on 3,000 simulated rows, as one dimension grows tenfold."""
    dimensions = {
        "factor levels": (15, make_factor_table),
        "incomplete columns": (5, lambda count: Workload(3000, count, count, 1).make_data()),
    }
    for name, (size, make_table) in dimensions.items():
        (small, large), flags = zip(
            *(time_fit_transform(OURS, *make_table(count)) for count in (size, 10 * size)),
            strict=True,
        )
        yield {
            "dimension": f"{size} and {10 * size} {name}",
            "seconds": f"{small:.2f} and {large:.2f}",
            "ratio": f"{large / small:.1f}",
            "converged": all(flags),
        }


PARTS = {"speed": measure_speed, "error": measure_error, "scaling": measure_scaling}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    groups = ["design", "held_out"]
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--only", nargs="+", choices=[*groups, *TABLES], default=groups)
    parser.add_argument("--cache", help="directory for the peers' times and losses")
    arguments = parser.parse_args()
    tables = [table for table in TABLES.values() if {table.name, table.group} & {*arguments.only}]
    for part in arguments.parts or PARTS:
        rows = []
        for row in PARTS[part](tables, open_cache(arguments.cache)):
            print(*row.values(), sep="; ", flush=True)
            rows.append(row)
        print(f"\n{PARTS[part].__doc__}\n\n{format_markdown(rows)}\n", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
