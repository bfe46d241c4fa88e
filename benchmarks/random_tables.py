"""Run random small tables through every family and random pairs of features, and count failures.

python -m benchmarks.random_tables FIRST_SEED TABLE_COUNT
"""

import argparse
import io
import signal
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.report import format_markdown
from compatimpute import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    OrdinalOutcomeImputer,
    SurveyDesign,
)

CPU_TIMEOUT_SECONDS = 6
IMPUTATION_COUNT = 4
# A draw is absurd if it lies this many observed ranges beyond the observed values.
MAX_RANGE_EXCESS = 10
SURVIVAL_FAMILIES = ("cox", "weibull")
COUNT_FAMILIES = ("poisson", "negbin")
MIXED_FAMILIES = ("gaussian", "binomial", "ordinal", *COUNT_FAMILIES)
FAMILIES = (*MIXED_FAMILIES, "multinomial", *SURVIVAL_FAMILIES)
RESULTS = ("completed", "warned", "refused", "timeout", "absurd draw", "internal error")


@dataclass
class Case:
    """A complete table, the columns that stay complete, and the imputer's parameters."""

    family: str
    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    terms: list[str]
    features: list[str]
    parameters: dict = field(default_factory=dict)
    complete_columns: set[str] = field(default_factory=set)


def sample_labels(rng, latent, probabilities):
    ranks = (latent + rng.normal(size=len(latent))).argsort().argsort() / len(latent)
    return np.array(list("abcdef"))[np.searchsorted(np.cumsum(probabilities), ranks)]


COLUMN_SAMPLERS = {
    "normal": lambda rng, z: (z + rng.normal(0, 3)) * 10.0 ** rng.integers(-3, 5),
    "skewed": lambda rng, z: np.exp(z * rng.uniform(0.5, 1.5)),
    "outliers": lambda rng, z: z * np.where(rng.random(len(z)) < 0.03, 50, 1),
    "proportion": lambda rng, z: expit(2 * z).round(2),
    "zeros": lambda rng, z: np.where(z > 0, np.exp(z), 0),
    "count": lambda rng, z: pd.array(rng.poisson(np.exp(0.7 * z)), "Int64"),
    "flag": lambda rng, z: pd.array(z > rng.uniform(0, 1.3), "boolean"),
    "text": lambda rng, z: sample_labels(rng, z, [0.5, 0.3, 0.2]),
    "rare": lambda rng, z: pd.Categorical(sample_labels(rng, z, [0.6, 0.3, 0.06, 0.03, 0.01])),
    "ordered": lambda rng, z: pd.Categorical(sample_labels(rng, z, [0.25] * 4), ordered=True),
}


def sample_outcome(rng, family, eta):
    if family in SURVIVAL_FAMILIES:
        event_time, censoring_time = rng.exponential([np.exp(-eta), np.full(len(eta), 2)])
        time = np.minimum(event_time, censoring_time).round(rng.integers(1, 5)) + 0.1
        return pd.DataFrame({"time": time, "event": (event_time < censoring_time).astype(int)})
    match family:
        case "gaussian":
            values = eta + rng.standard_t(rng.choice([3, 30]), len(eta))
        case "binomial":
            values = (rng.random(len(eta)) < expit(eta - rng.uniform(0, 1.5))).astype(int)
        case "poisson" | "negbin":
            values = rng.poisson(np.exp(eta) * rng.gamma(3, 0.5, len(eta)) ** (family == "negbin"))
        case _:
            labels = sample_labels(rng, eta, [0.3, 0.4, 0.2, 0.1])
            values = pd.Categorical(labels, ordered=family == "ordinal")
    return pd.Series(values, name="y")


def add_clusters(rng, case):
    group = rng.integers(rng.integers(5, 25), size=len(case.X))
    case.X["group"], case.X["group_size"] = group, rng.normal(size=25)[group]
    case.terms += ["group_size", f"({rng.choice(['1', '1 + x'])} | group)"]
    case.complete_columns.add("group")


def add_survey(rng, case):
    psu = rng.permutation(len(case.X)) % 12
    case.X = case.X.assign(weights=rng.lognormal(size=len(psu)), strata=psu % 3, cluster=psu)
    names = rng.choice(["weights", "strata", "cluster"], rng.integers(1, 4), replace=False).tolist()
    case.parameters["survey"] = SurveyDesign(**{name: name for name in names})
    case.complete_columns |= {"weights", "strata", "cluster"}


def add_total(rng, case):
    case.X["part"] = rng.gamma(3, size=len(case.X))
    case.X["total"] = case.X["x"] + case.X["part"]
    case.terms += ["total"] * rng.integers(2)


def add_derived_column(rng, case):
    case.X["height"] = rng.normal(1.7, 0.1, len(case.X))
    case.X["ratio"] = case.X["x"] / case.X["height"] ** 2
    case.parameters["derived"] = {"ratio": "x / height**2"}
    case.terms += ["ratio"] * rng.integers(2)


def add_column_bound(rng, case):
    case.X["onset"] = case.X["x"] * rng.random(len(case.X))
    case.parameters["bounds"] = {"onset": (0, "x")}
    case.terms += ["onset"] * rng.integers(2)


def add_detection_limit(rng, case):
    level = rng.lognormal(size=len(case.X))
    case.X["level"] = np.where(level < 0.5, np.nan, level)
    case.parameters["missing_bounds"] = {"level": (0, 0.5)}
    case.complete_columns.add("level")
    case.terms += [rng.choice(["level", "log(level)"])]


def add_skip_pattern(rng, case):
    case.X["smokes"] = rng.integers(2, size=len(case.X))
    case.X["daily"] = case.X["smokes"] * (1 + rng.poisson(9, len(case.X)))
    case.parameters["skip_patterns"] = {"daily": ("smokes == 0", 0)}
    case.terms += ["smokes", "daily"][: rng.integers(3)]


def add_identifier_and_dates(rng, case):
    days = pd.to_timedelta(rng.integers(1000, size=(len(case.X))), unit="D")
    case.X["name"] = [f"subject {i}" for i in range(len(case.X))]
    case.X["enrolled"] = pd.Timestamp("2020-01-01") + days
    case.X["visit"] = case.X["enrolled"] + rng.permutation(days)
    case.complete_columns |= {"name", "enrolled"}


def add_redundant_columns(rng, case):
    case.X = case.X.assign(constant=1.0, square=case.X["x"] ** 2, is_high=case.X["x"] > 10)


def add_exposure(rng, case):
    case.X["years"] = rng.uniform(0.5, 2, len(case.X))
    case.parameters["exposure"] = "years"
    case.complete_columns.add("years")


def add_delayed_entry(rng, case):
    case.X["entry"] = case.y["time"] * rng.uniform(0, 0.8, len(case.X))
    case.parameters["entry"] = "entry"
    case.complete_columns.add("entry")


def add_baseline_strata(rng, case):
    case.X["site"] = rng.choice(["north", "south", "east"], len(case.X), p=[0.6, 0.3, 0.1])
    case.terms.append("strata(site)")
    case.complete_columns.add("site")


def add_competing_risk(rng, case):
    case.y["event"] *= rng.integers(1, 3, len(case.X))


def add_nonlinear_term(rng, case):
    case.terms[0] = rng.choice(["log(x)", "x + I(x**2)", "bs(x, df=4)"])


def add_nonproportional_term(rng, case):
    case.parameters["nonproportional"] = ["c0"]


def add_options(rng, case):
    case.parameters |= {"add_indicator": True, "predictors": {"x": "flexible"}}


def disable_calibration(rng, case):
    case.parameters["robust"] = False


FEATURE_FAMILIES = {
    add_clusters: MIXED_FAMILIES,
    add_survey: FAMILIES,
    add_total: FAMILIES,
    add_derived_column: FAMILIES,
    add_column_bound: FAMILIES,
    add_detection_limit: FAMILIES,
    add_skip_pattern: FAMILIES,
    add_identifier_and_dates: FAMILIES,
    add_redundant_columns: FAMILIES,
    add_nonlinear_term: FAMILIES,
    add_options: FAMILIES,
    disable_calibration: FAMILIES,
    add_exposure: COUNT_FAMILIES,
    add_delayed_entry: SURVIVAL_FAMILIES,
    add_competing_risk: SURVIVAL_FAMILIES,
    add_baseline_strata: ("cox",),
    add_nonproportional_term: ("ordinal",),
}


def create_case(seed):
    """Return a random table with missing values, and up to two features of its family."""
    rng = np.random.default_rng(seed)
    family, row_count = FAMILIES[seed % len(FAMILIES)], int(rng.choice([40, 80, 150, 300]))
    kinds = rng.choice(list(COLUMN_SAMPLERS), rng.integers(1, 5))
    latent = 0.8 * rng.normal(size=(len(kinds) + 1, row_count)) + 0.6 * rng.normal(size=row_count)
    X = pd.DataFrame({"x": 10 * np.exp(0.2 * latent[-1])})
    for j, kind in enumerate(kinds):
        X[f"c{j}"] = COLUMN_SAMPLERS[kind](rng, latent[j])
    eta = 0.5 * latent[-1] + 0.4 * latent[0] + 0.2 * latent[-1] * latent[0]
    terms = ["x", "c0", *(term for term in ["x:c0", *X.columns[2:]] if rng.random() < 0.4)]
    case = Case(family, X, sample_outcome(rng, family, eta), terms, kinds.tolist())
    available = [feature for feature, families in FEATURE_FAMILIES.items() if family in families]
    for feature in rng.choice(available, rng.choice(3, p=[0.1, 0.2, 0.7]), replace=False):
        feature(rng, case)
        case.features.append(feature.__name__)
    for name in case.X.columns.difference(case.complete_columns):
        proportion = rng.choice([0, 0.1, 0.3, 0.6], p=[0.3, 0.35, 0.25, 0.1])
        case.X[name] = case.X[name].where(rng.random(row_count) >= proportion)
    if rng.random() < 0.25:
        case.y = case.y[rng.random(row_count) >= 0.15].reindex(case.y.index)
    return case


def create_imputer(case, seed):
    parameters = {**case.parameters, "random_state": seed}
    formula = " + ".join(case.terms)
    if seed % 7 == 0 and parameters.keys() <= AdditiveBaselineImputer().get_params().keys():
        return AdditiveBaselineImputer(cluster="group" if "|" in formula else None, **parameters)
    if seed % 7 == 1 and "|" not in formula and "nonproportional" not in parameters:
        formula = None
    if case.family == "ordinal":
        return OrdinalOutcomeImputer(formula, **parameters)
    return InteractionCompatibleImputer(formula, family=case.family, **parameters)


def find_absurd_columns(incomplete, completed):
    """Return the columns with a missing value left, or a value far outside the observed range."""
    incomplete, completed = pd.DataFrame(incomplete), pd.DataFrame(completed)
    names = set(completed.columns[completed.isna().any()])
    for name, observed in incomplete.select_dtypes("number").items():
        margin = MAX_RANGE_EXCESS * (observed.max() - observed.min())
        if not completed[name].between(observed.min() - margin, observed.max() + margin).all():
            names.add(name)
    return names


def run_workflow(case, seed, absurd_columns):
    """Call each public step, and add to `absurd_columns` as it goes."""
    imputer, X, y = create_imputer(case, seed), case.X, case.y
    imputations = imputer.fit_impute(X, y, IMPUTATION_COUNT)
    for completed_X, completed_y in zip(imputations, imputations.outcomes, strict=True):
        absurd_columns |= find_absurd_columns(X, completed_X) | find_absurd_columns(y, completed_y)
    new_rows = imputer.impute(X[:30], y[:30], 2)
    for completed_X in (imputer.transform(X), *imputer.transform_draws(X[:30], 2), *new_rows):
        absurd_columns |= find_absurd_columns(X, completed_X)
    file = io.BytesIO()
    imputations.to_parquet(file)
    restored = Imputations.from_parquet(file)
    pd.testing.assert_frame_equal(restored[0], imputations[0])
    analysis = {"formula": " + ".join(case.terms), "family": case.family}
    analysis = {} if imputer.formula_ else analysis
    str(imputations.diagnose(**analysis))
    pooled = imputations.pool(**analysis)
    pd.testing.assert_frame_equal(restored.pool(**analysis).summary(), pooled.summary())


def is_refusal(error):
    """Return whether the package itself raised `error` to reject its input."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_own_frame = "compatimpute" in Path(frame.filename).parts[-4:]
    return type(error).__name__ != "LinAlgError" and (
        isinstance(error, ValueError) and is_own_frame and frame.line.startswith("raise")
    )


def raise_timeout(signal_number, frame):
    raise TimeoutError


def run_case(case, seed):
    """Return the most severe of RESULTS, and its details."""
    absurd_columns, result, details = set(), "completed", ""
    signal.signal(signal.SIGPROF, raise_timeout)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        try:
            signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_SECONDS)
            run_workflow(case, seed, absurd_columns)
        except TimeoutError as error:
            result, details = "timeout", traceback.extract_tb(error.__traceback__)[1].line
        except Exception as error:
            if not is_refusal(error):
                return "internal error", "".join(traceback.format_exception(error, limit=-4))
            result, details = "refused", str(error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    if absurd_columns:
        return "absurd draw", str(sorted(absurd_columns))
    if caught and result == "completed":
        return "warned", " | ".join(dict.fromkeys(str(w.message)[:100] for w in caught))
    return result, details


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("table_count", type=int)
    arguments = parser.parse_args()
    counts = Counter(dict.fromkeys(RESULTS, 0))
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.table_count):
        case = create_case(seed)
        result, details = run_case(case, seed)
        counts[result] += 1
        if result != "completed":
            print(f"{seed} {result}: {case.family}, {len(case.X)} rows,", *case.features)
            print(f"    {details}", flush=True)
    print(format_markdown([{**counts, "CPU seconds": round(time.process_time())}]))


if __name__ == "__main__":
    main()
