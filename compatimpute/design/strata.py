"""The ``strata()`` term of a survival formula, which names columns and has no coefficients."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from compatimpute.design.expression import make_column
from compatimpute.design.names import Namespace
from compatimpute.design.terms import Factor, Term, prefix_errors

_CALL = re.compile(r"strata\((.*)\)", flags=re.DOTALL)


@dataclass(frozen=True)
class _StratumFactor(Factor):
    """A column inside ``strata()``; never equal to the same column as a predictor."""


def parse_strata(code: str, names: Namespace) -> list[Term]:
    """Return a term for each argument if the escaped code calls ``strata``, and otherwise none."""
    if not (call := _CALL.fullmatch(code)):
        return []
    with prefix_errors(names.restore_names(code)):
        tokens = [argument.strip() for argument in call[1].split(",")]
        if not all(token.isidentifier() for token in tokens):
            raise ValueError("strata() takes column names, as in strata(sex, site)")
        return [
            Term((_StratumFactor(names.get_label(token), make_column(names.get_index(token))),))
            for token in tokens
        ]


def split_strata(terms: Sequence[Term]) -> tuple[list[Term], tuple[int, ...]]:
    """Return the terms that have coefficients, and the indices of the columns in ``strata()``."""
    others, indices = [], set[int]()
    for term in terms:
        if not any(isinstance(factor, _StratumFactor) for factor in term.factors):
            others.append(term)
        elif len(term.factors) == 1:
            indices |= term.variables
        else:
            raise ValueError(
                "strata() cannot be part of a product. For a coefficient in each stratum, add "
                f"strata() as its own term and write the product as {term.name}."
            )
    return others, tuple(sorted(indices))
