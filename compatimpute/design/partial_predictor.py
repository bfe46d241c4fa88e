"""The linear predictor as a function of one column, with the other columns fixed."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import mul

import numpy as np

from compatimpute._typing import Array
from compatimpute.design.expression import Values
from compatimpute.design.products import Product, ProductEvaluator


class TermSplit:
    """Splits the design columns that depend on column ``j`` into varying and fixed factors."""

    def __init__(self, j: int, products: Sequence[Product]) -> None:
        self.j = j
        self.indices = [i for i, p in enumerate(products) if any(j in e.variables for e, _ in p)]
        self.dependent = ProductEvaluator(products[i] for i in self.indices)
        self.partner_indices = [k for k in self.dependent.variables if k != j]
        parts = [tuple(m for m in p if j in m[0].variables) for p in self.dependent.products]
        groups = {part: group for group, part in enumerate(dict.fromkeys(parts))}
        self.groups = [groups[part] for part in parts]
        self.varying = ProductEvaluator(groups)
        self.fixed = ProductEvaluator(
            tuple(m for m in p if j not in m[0].variables) for p in self.dependent.products
        )

    @cached_property
    def affine_scale(self) -> str | None:
        """The scale of column j, "identity" or "log", on which every term is affine, if any."""
        for scale in ("identity", "log"):
            degrees = (
                sum(e.compute_degree(self.j, scale) for e, _ in p) for p in self.varying.products
            )
            if all(degree <= 1 for degree in degrees):
                return scale
        return None


class PartialLinearPredictor:
    """The part of the linear predictor that depends on one column.

    Coefficients and the fixed factors are collapsed into one weight per distinct
    function of the column, so that a call costs only those functions and a multiply-add.
    """

    def __init__(self, split: TermSplit, values: Values, coef: Array, shape: Sequence[int]) -> None:
        j = self._j = split.j
        self._varying = split.varying
        self._partner_values = {
            k: np.broadcast_to(values[k], shape).ravel() for k in split.varying.variables if k != j
        }
        n_groups, n_predictors = len(split.varying.products), coef.shape[1]
        weights = np.zeros((n_groups, n_predictors, *shape))
        slopes = coef.T[..., None]  # (p, J, chains, 1)
        with np.errstate(all="ignore"):
            fixed = split.fixed.evaluate_factors(values)
            for group, index, factors in zip(split.groups, split.indices, fixed, strict=True):
                weights[group] += reduce(mul, factors, slopes[index])
        self._weights = weights.reshape(n_groups, n_predictors, shape[0] * shape[1])

    def evaluate_grid(self, grid: Array, cells: slice | Array = slice(None)) -> Array:
        """Evaluate every cell at each value of ``grid``, giving (J, values, cells)."""
        weights = self._weights[..., cells]
        if self._partner_values or not len(weights):
            n_cells = weights.shape[2]
            return np.stack([self(np.full(n_cells, value), cells) for value in grid], axis=1)
        with np.errstate(all="ignore"):
            return self._varying.compute_matrix({self._j: grid}, grid.shape).T @ weights.swapaxes(
                0, 1
            )

    def __call__(self, x: Array, cells: slice | Array = slice(None)) -> Array:
        """Evaluate at ``x`` (n,) for the flat ``cells``, giving (J, n); NaN outside the domain."""
        weights = self._weights
        if not len(weights):
            return np.zeros((weights.shape[1], len(x)))
        weights = weights[..., cells] if isinstance(cells, slice) else weights.take(cells, axis=2)
        values = {k: partner[cells] for k, partner in self._partner_values.items()}
        values[self._j] = x
        with np.errstate(all="ignore"):
            functions = self._varying.evaluate_factors(values)
            total = reduce(mul, functions[0], weights[0])
            for group in range(1, len(functions)):
                total += reduce(mul, functions[group], weights[group])
        return total
