"""One multiple-imputation interface for this package's imputers and third-party imputers."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

from sklearn.base import clone

from compatimpute._common import make_rng
from compatimpute._typing import Seed
from compatimpute.estimators.sklearn_adapters import clone_with_seeds, find_params
from compatimpute.imputers import BaseImputer


class NativeAdapter:
    """Adapter for a `BaseImputer`, which gives any number of imputations from one fit."""

    is_deterministic = False

    def __init__(self, imputer: BaseImputer, n_imputations: int, seed: Seed) -> None:
        self.imputers, self.n_imputations = [clone(imputer)], n_imputations
        if seed is not None:
            self.imputers[0].set_params(random_state=seed)

    def propagate_callbacks(self, task: Any) -> AbstractContextManager[None]:
        """Return a context in which the imputer's fit is the callbacks' `task`."""
        return task.propagate_callback_context(self.imputers[0])

    def fit_impute(self, X: Any, y: Any) -> Iterable[Any]:
        """Return the imputations of the training rows."""
        imputer = self.imputers[0]
        # Unlike fit_impute, this accepts a column that is empty in a training fold.
        return map(imputer._wrap_output, imputer._fit(X, y, self.n_imputations, True, {}))

    def transform_draws(self, X: Any) -> list[Any]:
        """Return random imputations of new rows, identical on every call."""
        return self.imputers[0].transform_draws(X, self.n_imputations)

    def transform_rowwise(self, X: Any) -> list[Any]:
        """Impute new rows so that each result is independent of the rest of the batch."""
        return self.transform_draws(X)


class RefitAdapter:
    """Adapter for a third-party imputer, fitted once per imputation with a new seed."""

    def __init__(self, imputer: Any, n_imputations: int, seed: Seed) -> None:
        imputer_seeds = find_params(clone(imputer), "random_state").values()
        self.seed = next((s for s in (seed, *imputer_seeds) if s is not None), None)
        self.template, self.n_imputations = imputer, n_imputations
        sampling_params = find_params(imputer, "sample_posterior").values()
        self.is_deterministic = not (any(sampling_params) if sampling_params else imputer_seeds)

    def propagate_callbacks(self, task: Any) -> AbstractContextManager[None]:
        """Return an empty context: the callbacks see all fits as one task."""
        return nullcontext()

    def fit_impute(self, X: Any, y: Any) -> Iterable[Any]:
        """Return the imputations of the training rows."""
        rng = make_rng(self.seed)
        self.imputers = list(clone_with_seeds(self.template, X, self.n_imputations, rng))
        return [imputer.fit_transform(X, y) for imputer in self.imputers]

    def transform_draws(self, X: Any) -> list[Any]:
        """Return random imputations of new rows, identical on every call."""
        return [deepcopy(imputer).transform(X) for imputer in self.imputers]

    def transform_rowwise(self, X: Any) -> list[Any]:
        """Impute new rows so that each result is independent of the rest of the batch.

        IterativeImputer's draws depend on the row order, so its conditional means are used.
        """
        return [_disable_sampling(imputer).transform(X) for imputer in self.imputers]


def make_adapter(imputer: Any, n_imputations: int, seed: Seed) -> NativeAdapter | RefitAdapter:
    """Return the adapter for `imputer`; seed=None keeps the imputer's random_state."""
    adapter = NativeAdapter if isinstance(imputer, BaseImputer) else RefitAdapter
    return adapter(imputer, n_imputations, seed)


def _disable_sampling(imputer: Any) -> Any:
    sampling_params = dict.fromkeys(find_params(imputer, "sample_posterior"), False)
    return deepcopy(imputer).set_params(**sampling_params)
