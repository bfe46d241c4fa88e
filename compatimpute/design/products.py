"""Design columns as products of basis columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from compatimpute._typing import Array
from compatimpute.design.encoding import Encoder
from compatimpute.design.expression import Values

# Each element is a factor's encoder and the index of one of its basis columns.
type Product = tuple[tuple[Encoder, int], ...]


class ProductEvaluator:
    """Computes products of basis columns, with one evaluation of each factor."""

    def __init__(self, products: Iterable[Product]) -> None:
        self.products = list(products)
        self.encoders = list(dict.fromkeys(e for product in self.products for e, _ in product))
        self.variables = sorted({j for encoder in self.encoders for j in encoder.variables})

    def evaluate_factors(self, values: Values) -> list[list[Array]]:
        """Return, for each product, the arrays to multiply."""
        bases = {encoder: encoder(values) for encoder in self.encoders}
        return [[bases[encoder][k] for encoder, k in product] for product in self.products]

    def compute_matrix(self, values: Values, shape: Sequence[int]) -> Array:
        """Return all products in one array of shape (products, *shape)."""
        out = np.empty((len(self.products), *shape))
        with np.errstate(all="ignore"):
            for i, factors in enumerate(self.evaluate_factors(values)):
                row = out[i, ...]
                if len(factors) < 2:
                    row[...] = factors[0] if factors else 1.0
                    continue
                np.multiply(factors[0], factors[1], out=row)
                for factor in factors[2:]:
                    row *= factor
        return out


def infer_shape(values: Values, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the broadcast shape of the columns and ``shapes``."""
    if isinstance(values, np.ndarray):
        unique_shapes = {values.shape[1:], *shapes}
    else:
        arrays: Any = values.values() if isinstance(values, Mapping) else values
        unique_shapes = {*map(np.shape, arrays), *shapes}
    return unique_shapes.pop() if len(unique_shapes) == 1 else np.broadcast_shapes(*unique_shapes)
