"""Adapters that let `sklearn.impute` imputers accept categorical columns and return frames."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.pipeline import Pipeline

from compatimpute._typing import Array
from compatimpute.data import Column, Table, read_table, read_table_like
from compatimpute.estimators.indexing import to_indexable


class DummyEncoder(TransformerMixin, BaseEstimator):
    """Dummy-code a table, with each column's most frequent category as the reference.

    A missing value, or a category unknown to `fit`, is NaN in all of its column's dummies.
    """

    def __init__(self, missing_values: Any = np.nan) -> None:
        self.missing_values = missing_values

    def fit(self, X: Any, y: Any = None) -> Self:
        original = read_table(X, self.missing_values, keep_empty=True)
        self.columns_, table = original.columns, original.restrict_to(original.columns)
        self.codes_ = list(map(_sort_by_frequency, table.columns, table.values.T, strict=False))
        return self

    def transform(self, X: Any) -> Array:
        return self.encode(self.read_input(X))

    def read_input(self, X: Any) -> Table:
        return read_table_like(X, self.columns_, "missing", self.missing_values)

    def encode(self, table: Table) -> Array:
        columns = zip(
            table.restrict_to(self.columns_).values.T[:, :, None], self.codes_, strict=True
        )
        return np.hstack(
            [x if k is None else np.where(np.isnan(x), np.nan, x == k[1:]) for x, k in columns]
        )

    def decode(self, matrix: Array) -> tuple[Array, Array]:
        """Return the values, with each cell's most probable category, and any extra columns."""
        widths = [1 if codes is None else len(codes) - 1 for codes in self.codes_]
        *blocks, extra_columns = np.split(matrix, np.cumsum(widths), axis=1)
        columns = [
            x if codes is None else codes[np.column_stack([1 - x.sum(axis=1), x]).argmax(axis=1)]
            for x, codes in zip(blocks, self.codes_, strict=True)
        ]
        return np.column_stack(columns), extra_columns


class DummyCodedImputer(TransformerMixin, BaseEstimator):
    """Apply a numeric imputer to a dummy-coded table, and restore the container and dtypes."""

    def __init__(self, imputer: Any, missing_values: Any = np.nan) -> None:
        self.imputer = imputer
        self.missing_values = missing_values

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        self.encoder_ = DummyEncoder(self.missing_values).fit(X)
        table = self.encoder_.read_input(X)
        return self._decode(table, self.imputer.fit_transform(self.encoder_.encode(table), y))

    def transform(self, X: Any) -> Any:
        table = self.encoder_.read_input(X)
        return self._decode(table, self.imputer.transform(self.encoder_.encode(table)))

    def _decode(self, table: Table, imputed: Any) -> Any:
        values, masks = self.encoder_.decode(np.asarray(imputed))
        indicators = {f"missingindicator_{k}": mask == 1 for k, mask in enumerate(masks.T)}
        return table.fill_missing(values, indicators)


def adapt_imputer(imputer: Any, X: Any) -> Any:
    """Clone an imputer; one from `sklearn.impute` then takes categories and returns frames.

    Any other estimator, such as a Pipeline, is cloned unchanged, as is "passthrough".
    """
    imputer = clone(imputer, safe=False)
    if not type(imputer).__module__.startswith("sklearn.impute"):
        return imputer
    frame = nw.from_native(to_indexable(X), pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    is_numeric = (
        all(dtype.is_numeric() for dtype in frame.schema.values())
        if is_frame
        else frame.dtype.kind in "fiub"
    )
    if not is_numeric and getattr(imputer, "strategy", None) != "constant":
        missing_values = imputer.missing_values
        return DummyCodedImputer(imputer.set_params(missing_values=np.nan), missing_values)
    if is_frame:
        imputer.set_output(transform="pandas" if isinstance(X, pd.DataFrame) else "polars")
    return imputer


def clone_with_seeds(
    imputer: Any, X: Any, n_clones: int, rng: np.random.Generator
) -> Iterator[Any]:
    """Yield adapted clones that each have their own seeds."""
    for _ in range(n_clones):
        seeds = {key: int(rng.integers(2**31)) for key in find_params(imputer, "random_state")}
        yield adapt_imputer(clone(imputer).set_params(**seeds), X)


def find_params(estimator: Any, name: str) -> dict[str, Any]:
    """Return the parameters with this name, at any depth of nesting."""
    return {k: v for k, v in estimator.get_params().items() if k.rpartition("__")[2] == name}


def prefix_sample_weight(estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Without metadata routing, address `sample_weight` to a pipeline's last step."""
    prefix = ""
    while isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return {(prefix + k if k == "sample_weight" else k): value for k, value in params.items()}


def _sort_by_frequency(column: Column, codes: Array) -> Array | None:
    """With the most frequent level as reference, the dummies' mode or median gives that level."""
    if column.levels is None:
        return None
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(column.levels))
    return np.argsort(-counts, kind="stable")
