"""Parallel evaluation of imputers on shared cases, with failures isolated per imputer."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.parallel import Parallel, delayed

from compatimpute._common import make_progress_bar
from compatimpute._typing import Array
from compatimpute.imputers import BaseImputer, check_n_jobs


@dataclass(frozen=True)
class ImputerResult:
    """One imputer's metrics, stacked by case; all NaN if any case failed."""

    metrics: Array
    error: str | None


@dataclass(frozen=True)
class EvaluationRunner:
    """Calls `evaluate(imputer, case)`, which returns an array of `shape`, for every pair."""

    evaluate: Callable[[Any, Any], Any]
    cases: Sequence[Any]
    shape: tuple[int, ...]
    unit: str

    def run(
        self, imputers: Mapping[Hashable, Any], n_jobs: int | None, verbose: Any
    ) -> dict[Hashable, ImputerResult]:
        check_n_jobs(n_jobs)
        tasks = list(product(map(_disable_progress, imputers.values()), self.cases))
        with make_progress_bar(verbose, "Comparing", f"{self.unit}s", len(tasks)) as bar:

            def dispatch_tasks() -> Iterator[Any]:
                # Progress counts dispatched tasks: not every joblib backend can stream results.
                for task in tasks:
                    yield delayed(_try_evaluate)(self.evaluate, *task)
                    bar.update()

            outputs = Parallel(n_jobs)(dispatch_tasks())
        n_cases, results = len(self.cases), {}
        for k, name in enumerate(imputers):
            results[name] = self._collect_result(name, outputs[k * n_cases : (k + 1) * n_cases])
        return results

    def _collect_result(self, name: Hashable, outputs: list[Any]) -> ImputerResult:
        errors = [output for output in outputs if isinstance(output, str)]
        if not errors:
            return ImputerResult(np.array(outputs, dtype=float), None)
        error = f"failed in {len(errors)} of {len(outputs)} {self.unit}s with {errors[0]}"
        warnings.warn(f"Imputer {name!r} {error}", FitFailedWarning, stacklevel=4)
        return ImputerResult(np.full((len(outputs), *self.shape), np.nan), error)


def check_imputers(imputers: Any, allow_passthrough: bool = False) -> None:
    """Raise unless `imputers` is a mapping from names to estimators."""
    if not isinstance(imputers, Mapping) or not imputers:
        raise ValueError(
            "imputers must be a dict from names to imputers, such as {'mean': SimpleImputer()}; "
            f"got {imputers!r}."
        )
    for name, imputer in imputers.items():
        if allow_passthrough and isinstance(imputer, str) and imputer == "passthrough":
            continue
        if isinstance(imputer, type) or not hasattr(imputer, "get_params"):
            raise ValueError(
                f"imputers[{name!r}] must be a scikit-learn estimator, such as SimpleImputer(); "
                f"got {imputer!r}."
            )


def _disable_progress(imputer: Any) -> Any:
    """Turn off verbose="auto", since the comparison has its own progress bar."""
    is_automatic = isinstance(imputer, BaseImputer) and imputer.verbose == "auto"
    return clone(imputer).set_params(verbose=False) if is_automatic else imputer


def _try_evaluate(evaluate: Callable[[Any, Any], Any], imputer: Any, case: Any) -> Any:
    try:
        return evaluate(imputer, case)
    except Exception as error:  # returned as a string, since not every exception is picklable
        return f"{type(error).__name__}: {error}"
