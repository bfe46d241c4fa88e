"""Detection rate of diagnose() on injected faults, and its false-positive rate.

python -m benchmarks.diagnostics [--datasets N] [--only TEXT]
"""

import argparse
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.report import format_markdown
from compatimpute import (
    AdditiveBaselineImputer,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
)
from tests.scenarios import (
    BY_FAMILY,
    BY_KIND,
    CUTPOINTS,
    SHAPES,
    mask_by_driver,
    simulate_outcome,
    simulate_product,
)

N_IMPUTATIONS = 5  # diagnose() tests the models on at most this many


@dataclass(frozen=True)
class Case:
    """`simulate(n, rng)` gives X and y, and `imputer(random_state=...)` the imputer."""

    simulate: Callable
    imputer: Callable

    def impute(self, n_rows, seed):
        X, y = self.simulate(n_rows, np.random.default_rng(seed))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # injected faults also warn at fit
            return self.imputer(random_state=seed).fit_impute(X, y, N_IMPUTATIONS)


def make_imputer_factory(formula="x * z", family="gaussian", **options):
    if family == "ordinal":
        return partial(OrdinalOutcomeImputer, formula, **options)
    return partial(InteractionCompatibleImputer, formula, family=family, **options)


def simulate_study(n, rng, mean, family="gaussian", noise=lambda z: 1.0):
    """A normal x, of which 30% is missing given y, and y's linear predictor `mean(x, z)`."""
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    y, driver = simulate_outcome(family, mean(x, z), z, rng, noise(z))
    return pd.DataFrame({"x": mask_by_driver(x, driver, 0.3, rng), "z": z}), y


def compute_additive_mean(x, z):
    return 0.5 * x + 0.5 * z


def make_omitted_term_case(family, term):
    simulate = partial(
        simulate_study, mean=lambda x, z: compute_additive_mean(x, z) + term(x, z), family=family
    )
    return Case(simulate, make_imputer_factory("x + z", family))


def make_normal_model_case(shape):
    return Case(
        partial(simulate_product, shape=shape, missing=0.3),
        make_imputer_factory(predictors="normal"),
    )


def simulate_nonlinear_category(n, rng, labels):
    """A category whose middle level is likeliest where z is near zero."""
    z = rng.normal(size=n)
    utilities = np.column_stack([0 * z, 1 - z**2, 0.5 * z]) + rng.gumbel(size=(n, 3))
    g = np.array(labels)[utilities.argmax(axis=1)]
    y = 0.5 * (g == labels[1]) + z + rng.normal(size=n)
    return pd.DataFrame({"g": mask_by_driver(g, y, 0.3, rng), "z": z}), y


def simulate_unequal_slopes(n, rng, column):
    X = pd.DataFrame(rng.uniform(-1.7, 1.7, (n, 2)), columns=["x", "z"])
    latent = compute_additive_mean(X["x"], X["z"]).to_numpy() + rng.logistic(size=n)
    y = (latent[:, None] > CUTPOINTS + np.outer(X[column], [0.45, 0, -0.45])).sum(axis=1)
    return X.assign(x=mask_by_driver(X["x"], y, 0.3, rng)), y


def simulate_rare_category(n, rng):
    X, y = simulate_product(n, rng, "ordinal")
    y[rng.choice(np.flatnonzero(y == 3), rng.integers(2, 12), replace=False)] = 4
    return X, y


def simulate_sparse_category(n, rng):
    X, y = simulate_product(n, rng, "ordinal", missing=0.2)
    return X.assign(x=X["x"].mask((y == 3) & (rng.random(n) > 4 / np.sum(y == 3)))), y


def simulate_mixed_columns(n, rng, family):
    """Six columns of different kinds, five of them incomplete."""
    z = rng.normal(size=n)
    X = pd.DataFrame({"x": SHAPES["normal"](z, rng), "z": z})
    X["dose"], X["visits"] = rng.lognormal(0.2 * z, 0.5), rng.poisson(2 * np.exp(0.2 * z))
    X["treated"] = (0.5 * z + rng.logistic(size=n) > 0).astype(float)
    X["site"] = rng.choice(["north", "south", "west"], n)
    eta = X.eval("0.5 * x + 0.3 * z + 0.3 * x * z + 0.3 * dose + 0.4 * treated - 0.1 * visits")
    y, driver = simulate_outcome(family, eta.to_numpy(), z, rng)
    return X.assign(**{c: mask_by_driver(X[c], driver, 0.15, rng) for c in X.columns.drop("z")}), y


FAMILIES = ["gaussian", "binomial", "ordinal", "multinomial", "poisson", "negbin", "cox", "weibull"]
SIMULATE_ORDINAL = partial(simulate_product, family="ordinal", missing=0.3)

FAULT_CASES = {
    "convergence": {
        "max_iter=20; 80% missing, σ = 0.3": Case(
            partial(simulate_product, missing=0.8, noise=0.3), make_imputer_factory(max_iter=20)
        ),
    },
    "support": {
        "lognormal x imputed as normal": make_normal_model_case("lognormal"),
        "proportion imputed as normal": make_normal_model_case("proportion"),
    },
    "residuals": {
        **{
            f"0.5 x:z missed; {f}": make_omitted_term_case(f, lambda x, z: 0.5 * x * z)
            for f in FAMILIES
        },
        **{
            f"0.4 x² missed; {family}": make_omitted_term_case(family, lambda x, z: -0.4 * x**2)
            for family in ("gaussian", "ordinal", "cox")
        },
        **{
            f"x imputed as normal; {shape}": make_normal_model_case(shape)
            for shape in ("mean quadratic in z", "skewed errors", "bimodal errors", "heavy tails")
        },
        **{
            f"baseline; {kind} column curved in z": Case(
                partial(simulate_nonlinear_category, labels=labels), AdditiveBaselineImputer
            )
            for kind, labels in (("binary", ["a", "b", "a"]), ("nominal", ["a", "b", "c"]))
        },
        "baseline that ignores y": Case(
            partial(simulate_study, mean=compute_additive_mean),
            partial(AdditiveBaselineImputer, outcome="none"),
        ),
    },
    "spread": {
        "x imputed as normal; spread grows with z": make_normal_model_case("spread grows with z"),
        "y's spread grows with z": Case(
            partial(simulate_study, mean=compute_additive_mean, noise=lambda z: np.exp(0.3 * z)),
            make_imputer_factory("x + z"),
        ),
        **{
            f"baseline; y = x + z + {b:g} x:z": Case(
                partial(simulate_product, b=(1, 1, b)), AdditiveBaselineImputer
            )
            for b in (0.5, 1)
        },
        "overdispersed counts as poisson": Case(
            partial(
                simulate_study, mean=lambda x, z: 1 + compute_additive_mean(x, z), family="negbin"
            ),
            make_imputer_factory("x + z", "poisson"),
        ),
    },
    "sparse_category": {
        "a category with 2 to 11 rows": Case(
            simulate_rare_category, make_imputer_factory(family="ordinal")
        ),
        "x seen about 4 times in a category": Case(
            simulate_sparse_category, make_imputer_factory(family="ordinal")
        ),
    },
    "proportional_odds": {
        f"slope of {label} from 0.05 to 0.95": Case(
            partial(simulate_unequal_slopes, column=column),
            make_imputer_factory("x + z", "ordinal"),
        )
        for column, label in (("z", "complete z"), ("x", "incomplete x"))
    },
    "category_order": {
        f"order {order}": Case(
            SIMULATE_ORDINAL, make_imputer_factory(family="ordinal", categories=order)
        )
        for order in ([0, 2, 1, 3], [2, 0, 1, 3])
    },
}

VALID_CASES = {
    **{
        name.split(",")[0]: Case(s.simulate, make_imputer_factory(s.formula, **s.model))
        for name, s in BY_FAMILY.items()
        if s.n_rows == 1000
    },
    **{
        f"x {shape}": Case(partial(simulate_product, shape=shape), make_imputer_factory())
        for shape in SHAPES
    },
    **{name: Case(s.simulate, make_imputer_factory(s.formula)) for name, s in BY_KIND.items()},
    **{
        f"five incomplete columns; {family}": Case(
            partial(simulate_mixed_columns, family=family),
            make_imputer_factory("x * z + dose + visits + treated + site", family),
        )
        for family in ("gaussian", "ordinal")
    },
    "baseline; additive y": Case(
        partial(simulate_study, mean=compute_additive_mean), AdditiveBaselineImputer
    ),
}


def run_replicates(name, case, n_tables):
    """Return each table's set of checks with a finding, and the mean milliseconds of diagnose."""
    # Each table has 1,000 to 3,000 rows.
    rng, findings, seconds = np.random.default_rng(zlib.crc32(name.encode())), [], 0.0
    for _ in range(n_tables):
        imputations = case.impute(int(rng.integers(1000, 3001)), int(rng.integers(2**31)))
        start_time = time.process_time()
        findings.append({finding.check for finding in imputations.diagnose().findings})
        seconds += time.process_time() - start_time
    return findings, round(1000 * seconds / n_tables)


def generate_fault_rows(n_tables, only):
    for check, cases in FAULT_CASES.items():
        for name, case in cases.items():
            if only in f"{check}: {name}":
                findings, ms = run_replicates(name, case, n_tables)
                detection_count = sum(check in checks for checks in findings)
                yield {
                    "check": check,
                    "fault": name,
                    "found": f"{detection_count}/{n_tables}",
                    "ms": ms,
                }


def generate_valid_rows(n_tables, only):
    all_findings = []
    for name, case in VALID_CASES.items():
        if only in f"valid: {name}":
            findings, ms = run_replicates(name, case, n_tables)
            all_findings += findings
            yield {"data": name} | count_false_positives(findings) | {"ms": ms}
    yield {"data": "all"} | count_false_positives(all_findings)


def count_false_positives(findings):
    counts = Counter(check for checks in findings for check in sorted(checks))
    return {
        "any finding": f"{sum(map(bool, findings))}/{len(findings)}",
        "checks": ", ".join(f"{check} {count}" for check, count in counts.most_common()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=20, help="tables for each row")
    parser.add_argument("--only", default="", help="run the rows whose label contains this text")
    arguments = parser.parse_args()
    for title, rows in (
        ("Injected faults", generate_fault_rows),
        ("Valid imputations", generate_valid_rows),
    ):
        table = format_markdown(list(rows(arguments.datasets, arguments.only)))
        print(f"\n{title}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
