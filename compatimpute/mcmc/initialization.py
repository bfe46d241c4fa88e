"""Initial values for the missing cells and the outcome parameters."""

import numpy as np

from compatimpute._typing import Array
from compatimpute.constraints import complete_rows
from compatimpute.families import Parameters
from compatimpute.mcmc.layout import Layout
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.mcmc.state import State
from compatimpute.predictors import (
    ColumnSpec,
    DiscreteDistribution,
    Distribution,
    NormalMixture,
    PointMassMixture,
)
from compatimpute.selection import ImputationSpec

MAX_ATTEMPTS = 2000


def initialize_state(
    data: SamplerInput,
    spec: ImputationSpec,
    n_chains: int,
    rng: np.random.Generator,
    initial: Array | None = None,
) -> State:
    """Start at the (columns, chains, rows) values `initial`, or else at random observed values."""
    layout = Layout(data, n_chains)
    values, donors = layout.allocate_values(), {}
    for j, rows in layout.missing_rows.items():
        if initial is None:
            donors[j] = data.table[j][~data.missing_mask[j]]
            values[j][:, rows] = rng.choice(donors[j], (n_chains, len(rows)))
        else:
            donors[j] = initial[j].ravel()
            values[j][:, rows] = initial[j][:, layout.order[rows]]
    if initial is None:
        _sample_constrained_cells(
            layout, spec, values, np.ones((n_chains, layout.n_incomplete_rows), bool), rng
        )
    if data.y is not None:
        _resample_undefined_rows(layout, spec, values, donors, rng)
    return State(layout, spec, values)


def check_feasibility(spec: ImputationSpec, table: Array, rng: np.random.Generator) -> None:
    """Raise an error that names the rows of `table` which cannot satisfy the declared rules."""
    if any(constraint.is_declared for constraint in spec.constraints.constraints):
        _complete_from_marginals(spec, table, None, rng)


def _complete_from_marginals(
    spec: ImputationSpec, table: Array, row_indices: Array | None, rng: np.random.Generator
) -> Array:
    return complete_rows(
        spec.constraints,
        spec.columns,
        table,
        lambda j, rows: _approximate_marginal(spec.columns[j], rows.shape[1]),
        lambda _, n_cells: rng.random((3, n_cells)),
        row_indices,
    )


def _approximate_marginal(column: ColumnSpec, n_cells: int) -> Distribution:
    """Return a standard normal on the column's latent scale, within its support."""
    zeros = np.zeros((1, n_cells))
    if column.is_discrete and column.values is not None:
        (low, high), latent = column.support.bounds, column.standardizer.to_latent(column.values)
        is_kept = (column.values >= low) & (column.values <= high)
        log_weight = zeros - np.square(latent[is_kept, None]) / 2
        return DiscreteDistribution(column.values[is_kept], log_weight, column.is_factor)
    limits = column.transform.transform_bounds(column.support.draw_bounds)
    normal = NormalMixture(column.transform, *limits, zeros, zeros + 1, zeros)
    if column.point_mass is None:
        return normal
    return PointMassMixture(column.point_mass, zeros[0] + 0.5, normal)


def _sample_constrained_cells(
    layout: Layout, spec: ImputationSpec, values: list[Array], mask: Array, rng: np.random.Generator
) -> None:
    """Replace the constrained columns' missing values in the (chains, rows) `mask`."""
    if not (columns := spec.constraints.domains.keys() & layout.missing_rows.keys()):
        return
    chains, rows = np.nonzero(mask)
    indices = layout.order[rows]
    table = _complete_from_marginals(spec, layout.data.table[:, indices], indices, rng)
    for j in columns:
        values[j][chains, rows] = np.where(np.isnan(table[j]), values[j][chains, rows], table[j])


def sample_complete_case_parameters(state: State, rng: np.random.Generator) -> Parameters | None:
    """Draw the outcome's parameters from the complete rows, if there are enough.

    Random initial values attenuate a slope. A chain can then enter a mode in which the slope and
    the imputed values both have the wrong sign, and never leave it.
    """
    if state.outcome is None:
        return None
    design, y = state.get_outcome_data(state.layout.n_incomplete_rows)
    if y.row_count < 2 * len(design) or not y.is_informative:
        return None
    # The strongest prior, since a level may have no complete row.
    posterior = state.outcome.family.create_posterior(
        design, y, n_changing=0, n_informative=len(design)
    )
    return posterior.draw(design, y, rng)


def _resample_undefined_rows(
    layout: Layout,
    spec: ImputationSpec,
    values: list[Array],
    donors: dict[int, Array],
    rng: np.random.Generator,
) -> None:
    """Replace values at which a term of several columns, such as log(x - z), is undefined."""
    if spec.outcome is None:
        return
    design = spec.outcome.design
    nonlinear = [j for j in layout.missing_rows if design.get_affine_scale(j) != "identity"]
    rows = np.arange(layout.n_incomplete_rows if nonlinear else 0)
    for _ in range(MAX_ATTEMPTS):
        if not len(rows):
            return
        subset = [column.take(rows, axis=1) for column in values]
        finite = np.concatenate(
            [np.isfinite(design.compute_dependent_terms(j, subset)) for j in nonlinear]
        )
        undefined = np.zeros((layout.n_chains, layout.n_rows), dtype=bool)
        undefined[:, rows] = ~finite.all(axis=0)
        rows = np.flatnonzero(undefined.any(axis=0))
        for j, missing in layout.missing_rows.items():
            chains, cells = np.nonzero(undefined[:, missing])
            values[j][chains, missing[cells]] = rng.choice(donors[j], len(chains))
        _sample_constrained_cells(layout, spec, values, undefined, rng)
    terms = np.concatenate([design.get_dependent_term_indices(j) for j in nonlinear])[
        ~finite.all(axis=(1, 2))
    ]
    raise ValueError(
        f"No plausible value of the missing predictors makes the term {design.names[terms[0]]!r} "
        f"finite in the rows at indices {layout.order[rows][:5].tolist()}. Check those rows, or "
        "change the term."
    )
