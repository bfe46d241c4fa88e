"""Convert term names and contrasts to parameter indices and weight matrices."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from compatimpute._typing import Array
from compatimpute.analysis.model import BoundModel

_LEVEL = re.compile(r"\[.*?\](?=$|:|\[)")
_CONSTANTS = (["Intercept"], ["const"])


def find_parameter_indices(
    terms: str | Iterable[str] | None, names: Sequence[str], bound: BoundModel | None
) -> list[int]:
    """Return the indices of the named parameters and terms; by default, of all effects."""
    if terms is None:
        term_indices = np.zeros(len(names)) if bound is None else bound.parameter_terms
        indices = [j for j, name in enumerate(names) if _split_factors(name) not in _CONSTANTS]
        indices = [j for j in indices if term_indices[j] >= 0]
    else:
        terms = [terms] if isinstance(terms, str) else terms
        indices = [j for term in terms for j in _find_term_indices(str(term), names, bound)]
    if not indices:
        raise ValueError(f"terms={terms!r} selects no term to test.")
    return list(dict.fromkeys(indices))


def parse_contrasts(weights: Any, names: Sequence[str]) -> tuple[Array, tuple[str, ...]]:
    """Return contrasts as a (contrasts, parameters) matrix, and their labels."""
    if isinstance(weights, pd.DataFrame):
        weights = weights.fillna(0).to_dict(orient="index")
    elif isinstance(weights, pd.Series):
        weights = weights.to_dict()
    labels = None
    if isinstance(weights, Mapping):
        is_nested = any(isinstance(row, Mapping) for row in weights.values())
        labels = tuple(map(str, weights)) if is_nested else None
        weights = [
            _build_weight_row(row, names) for row in (weights.values() if is_nested else [weights])
        ]
    matrix = np.atleast_2d(np.asarray(weights, dtype=float))
    if matrix.shape[1:] != (len(names),) or not np.isfinite(matrix).all():
        raise ValueError(f"A contrast needs one finite weight for each of {', '.join(names)}.")
    if not matrix.any(axis=1).all():
        raise ValueError("A contrast needs at least one weight that is not zero.")
    return matrix, labels or tuple(_format_contrast(row, names) for row in matrix)


def _find_term_indices(term: str, names: Sequence[str], bound: BoundModel | None) -> list[int]:
    if term in names:
        return [names.index(term)]
    if bound is not None:
        return np.flatnonzero(
            np.isin(bound.parameter_terms, bound.design.get_term_indices(term))
        ).tolist()
    indices = [j for j, name in enumerate(names) if _split_factors(name) == sorted(term.split(":"))]
    return indices or [_find_parameter_index(term, names)]


def _split_factors(name: str) -> list[str]:
    return sorted(_LEVEL.sub("", name).split(":"))


def _find_parameter_index(name: Hashable, names: Sequence[str]) -> int:
    if str(name) in names:
        return names.index(str(name))
    for j, known in enumerate(names):
        if sorted(known.split(":")) == sorted(str(name).split(":")):
            return j
    (closest,) = get_close_matches(str(name), names, n=1, cutoff=0)
    raise ValueError(f"There is no parameter {name!r}; the closest is {closest!r}.")


def _build_weight_row(weights: Any, names: Sequence[str]) -> Array:
    if not isinstance(weights, Mapping):
        raise ValueError("Give every labelled contrast as a dict from parameter to weight.")
    row = np.zeros(len(names))
    for name, weight in weights.items():
        row[_find_parameter_index(name, names)] += weight
    return row


def _format_contrast(row: Array, names: Sequence[str]) -> str:
    parts = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} * '}{name}"
        for weight, name in zip(row, names, strict=True)
        if weight
    ]
    return " ".join(parts).removeprefix("+ ")
