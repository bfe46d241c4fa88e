"""Specifications and sampler states for (columns, rows) tables whose true values are known."""

from dataclasses import replace

import numpy as np

from compatimpute.data import Column, Response
from compatimpute.design import build_imputation_design, parse_formula
from compatimpute.families import get_family_class
from compatimpute.mcmc import SamplerInput
from compatimpute.mcmc.initialization import initialize_state
from compatimpute.selection import ColumnOptions, OutcomeModel, build_linear_spec, infer_column_spec

NAMES = "xzw"


def build_spec(table, formula=None, kinds=(), family="gaussian"):
    """Return the linear specification; the columns are x, z and w, and `kinds` names the first."""
    columns = tuple(Column(name) for name in NAMES[: len(table)])
    options = [ColumnOptions(kind=kind) for kind in kinds] + [ColumnOptions()] * len(table)
    specs = [infer_column_spec(column, j, table, options[j]) for j, column in enumerate(columns)]
    spec = build_linear_spec(specs, table)
    if formula is None:
        return spec
    design = build_imputation_design(parse_formula(formula, columns), columns, table.T)
    return replace(spec, outcome=OutcomeModel(design, get_family_class(family).for_outcome(2)))


def build_state(spec, table, missing_mask=False, y=None, n_chains=1):
    """Return a state in which the cells of `missing_mask` start at their values in `table`."""
    data = SamplerInput(np.where(missing_mask, np.nan, table), None if y is None else Response(y))
    initial = np.repeat(table[:, None], n_chains, axis=1)
    return initialize_state(data, spec, n_chains, np.random.default_rng(0), initial)


def read_table(state):
    """Return the first chain's table, with rows in the order of the input."""
    return state.get_table()[:, np.argsort(state.layout.order)]
