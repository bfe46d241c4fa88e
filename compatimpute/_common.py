"""Shared handling of `random_state`, `verbose`, counts, feature names and callbacks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import validate_data
from tqdm import tqdm

from compatimpute._typing import Seed

PROGRESS_DELAY_SECONDS = 2.0
# A warning is attributed to the first caller outside these directories.
INTERNAL_PATHS = tuple(os.path.dirname(path) + os.sep for path in (__file__, sklearn.__file__))
MAX_IMPUTATIONS = 100_000


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a new Generator, seeded by `random_state` or by a draw from it."""
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**63))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng(int(random_state))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(check_random_state(random_state).randint(2**31, size=2))
    raise ValueError(
        "random_state must be None, a non-negative int, a RandomState or a Generator; "
        f"got {random_state!r}."
    )


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"{name} must be a whole number, at least {minimum}; got {value!r}.")


def check_n_imputations(value: Any, minimum: int = 1) -> None:
    check_count("n_imputations", value, minimum)
    if value > MAX_IMPUTATIONS:
        raise ValueError(f"n_imputations must be at most {MAX_IMPUTATIONS:,}; got {value:,}.")


def check_feature_names(estimator: Any, X: Any, names: list[Any], reset: bool) -> None:
    """Record or check X's column names. scikit-learn skips those that are not all strings."""
    actual = getattr(X, "column_names" if hasattr(type(X), "column_names") else "columns", None)
    header: Any = np.empty((0, len(names) if actual is None else len(actual)))
    if actual is not None and all(isinstance(name, str) for name in names):
        validate_data(
            estimator, pd.DataFrame(header, columns=actual), reset=reset, skip_check_array=True
        )
    elif reset:
        validate_data(estimator, header, skip_check_array=True)
    elif actual is not None and list(actual) != names:
        raise ValueError(f"X has the columns {list(actual)}, but fit saw {names}.")


def route_fit_params(estimator: Any, params: dict[str, Any], sample_weight: Any = None) -> Any:
    """Route `params` to the callbacks of an estimator that has no other consumer."""
    if sklearn.get_config()["enable_metadata_routing"]:
        return process_routing(estimator, "fit", sample_weight=sample_weight, **params)
    if params:
        raise ValueError(
            f"{type(estimator).__name__}.fit got the parameter(s) {list(params)}, which only "
            "callbacks can consume, and only with sklearn.set_config(enable_metadata_routing=True)."
        )
    return process_routing(estimator, "fit")


@contextmanager
def run_fit_task(
    context: Any, estimator: Any, X: Any, y: Any, routed: Any, is_root: bool = True
) -> Iterator[None]:
    """Call the callbacks' hooks around a task; `estimator` is fitted when its root task ends."""
    arguments, metadata = {"estimator": estimator, "X": X, "y": y}, routed["callback"]
    context.call_on_fit_task_begin(**arguments, metadata=metadata["on_fit_task_begin"])
    yield
    context.call_on_fit_task_end(
        **arguments,
        metadata=metadata["on_fit_task_end"],
        reconstruction_attributes={} if is_root else None,
    )


def make_progress_bar(verbose: Any, description: str, unit: str, total: int | None = None) -> tqdm:
    """Return a tqdm bar. `verbose="auto"` shows it only in interactive use, after a delay."""
    if not isinstance(verbose, Integral | np.bool_) and verbose != "auto":
        raise ValueError(f"verbose must be 'auto', True or False; got {verbose!r}.")
    is_automatic = verbose == "auto"
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=description,
        unit=f" {unit}",
        total=total,
        disable=not (is_interactive if is_automatic else verbose),
        delay=PROGRESS_DELAY_SECONDS if is_automatic else 0,
        leave=not is_automatic,
    )
