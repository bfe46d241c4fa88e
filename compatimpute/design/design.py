"""The fitted design, which computes design matrices from table columns."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from math import inf

from compatimpute._typing import Array
from compatimpute.data.column import Column
from compatimpute.design.encoding import build_identity_encoder
from compatimpute.design.expression import Values
from compatimpute.design.names import format_suggestion
from compatimpute.design.parsing import parse_terms
from compatimpute.design.partial_predictor import PartialLinearPredictor, TermSplit
from compatimpute.design.products import Product, ProductEvaluator, infer_shape
from compatimpute.design.terms import INTERCEPT, Term


class Design:
    """The columns of a regression, as functions of the table's columns.

    In every method ``values[j]`` is table column j's array, with categories as float codes. The
    arrays broadcast together. A missing value, or one outside the domain, gives NaN or inf.

    Attributes
    ----------
    names : list of str
        One per design column.
    term_columns : dict
        The indices of each term's design columns, by its name; the intercept is not a term.
    has_intercept : bool
        Whether the first column is the intercept.
    """

    def __init__(
        self, terms: Mapping[Term, Sequence[tuple[str, Product]]], columns: Sequence[Column]
    ) -> None:
        self.names: list[str] = []
        self.term_columns: dict[str, list[int]] = {}
        self.has_intercept = INTERCEPT in terms
        self._indices: dict[Term, list[int]] = {}
        for term, products in terms.items():
            if term != INTERCEPT:
                self._indices[term] = list(range(len(self.names), len(self.names) + len(products)))
                self.term_columns.setdefault(term.name, []).extend(self._indices[term])
            self.names.extend(name for name, _ in products)
        self._columns = tuple(columns)
        self._evaluator = ProductEvaluator(p for products in terms.values() for _, p in products)
        self._splits: dict[int, TermSplit] = {}

    def compute_matrix(self, values: Values) -> Array:
        """Return the design matrix, with shape (p, *shape)."""
        return self._evaluator.compute_matrix(values, infer_shape(values))

    def append_random_terms(self, random: Design, effect_indices: Iterable[int]) -> Design:
        """Return the design with each column of `random` times one table column of effects."""
        names = [f"random({name})" for name in random.names]
        encoders = map(build_identity_encoder, names, effect_indices, strict=True)
        products = [((e, 0), *p) for e, p in zip(encoders, random._evaluator.products, strict=True)]
        design = copy(self)
        design.names, design._splits = self.names + names, {}
        design._evaluator = ProductEvaluator(self._evaluator.products + products)
        return design

    def get_term_indices(self, term_names: str | Iterable[str]) -> list[int]:
        """Return the design column indices of the named terms, in any equivalent notation."""
        names = [term_names] if isinstance(term_names, str) else term_names
        return list(dict.fromkeys(i for name in names for i in self._find_term_indices(str(name))))

    def get_dependent_term_indices(self, j: int) -> list[int]:
        """Return the indices of the design columns that depend on table column j."""
        return self._get_split(j).indices

    def get_product_indices(self, j: int) -> list[int]:
        """Return the indices of the design columns that multiply table column j by another."""
        split = self._get_split(j)
        return [i for i, fixed in zip(split.indices, split.fixed.products, strict=True) if fixed]

    def get_partner_indices(self, j: int) -> list[int]:
        """Return the indices of the other table columns that occur in a term with column j."""
        return self._get_split(j).partner_indices

    def compute_dependent_terms(self, j: int, values: Values) -> Array:
        """Return the rows of the design matrix that depend on table column j."""
        return self._get_split(j).dependent.compute_matrix(values, infer_shape(values))

    def build_partial_predictor(
        self, j: int, values: Values, coef: Array, n_rows: int = 1
    ) -> PartialLinearPredictor:
        """Build the part of the linear predictor that depends on table column j.

        Parameters
        ----------
        j : int
        values : sequence or mapping of arrays
            At least the columns that occur in a term with j, broadcasting to (chains, m).
        coef : array of shape (chains, J, p)
        n_rows : int
            m, required only if it cannot be inferred from ``values``.

        Returns
        -------
        PartialLinearPredictor
        """
        shape = infer_shape(values, (len(coef), n_rows))
        return PartialLinearPredictor(self._get_split(j), values, coef, shape)

    def get_affine_scale(self, j: int) -> str | None:
        """Return the scale of j, "identity" or "log", that makes the design affine, if any."""
        return self._get_split(j).affine_scale

    def get_domain(self, j: int) -> tuple[float, float]:
        """Return the interval of column j in which the logarithms and roots are defined."""
        encoders = self._get_split(j).varying.encoders
        bounds = [(low, high) for e in encoders for k, low, high in e.bounds if k == j]
        lows, highs = zip((-inf, inf), *bounds, strict=True)
        return max(lows), min(highs)

    def _get_split(self, j: int) -> TermSplit:
        if j not in self._splits:
            self._splits[j] = TermSplit(j, self._evaluator.products)
        return self._splits[j]

    def _find_term_indices(self, name: str) -> list[int]:
        if name in self.term_columns:
            return self.term_columns[name]
        if name in self.names:
            return [self.names.index(name)]
        for term, indices in self._indices.items():
            if sorted(term.name.split(":")) == sorted(name.split(":")):
                return indices
        with suppress(ValueError, KeyError):
            if terms := [term for term in parse_terms(name, self._columns) if term != INTERCEPT]:
                return [i for term in terms for i in self._indices[term]]
        hint = format_suggestion(name, self.term_columns)
        raise ValueError(f"The model has no term {name!r}{hint}.")
