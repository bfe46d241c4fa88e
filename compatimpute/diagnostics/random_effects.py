"""Condition the checks of a mixed model on a draw of its random effects.

Given a posterior draw of the effects, the rows are independent if the model is right. The
residuals of the conditional modes would be correlated within clusters, and too small.
"""

import numpy as np

from compatimpute._typing import Array
from compatimpute.analysis.identification import find_aliased_columns
from compatimpute.data import Response
from compatimpute.diagnostics.finding import NotApplicable
from compatimpute.estimation import compute_linear_predictor
from compatimpute.families import Family, Parameters
from compatimpute.families.iterative import IterativeFamily
from compatimpute.mixed import ClusterIndex, fit_mixed_model
from compatimpute.mixed.effect_sampling import EffectConditional, OffsetLikelihood

EFFECT_STEPS = 4  # Metropolis-Hastings steps, most of which are accepted
VARIANCE_FLOOR = 1e-8  # relative to the largest; a singular covariance has no inverse


def sample_random_predictor(
    family: Family,
    design: Array,
    random_design: Array,
    labels: Array,
    y: Response,
    rng: np.random.Generator,
) -> Array:
    """Return standardised (1, tables, rows) draws of z'b, under the first table's estimates."""
    index = ClusterIndex.from_labels(labels)
    design = design[~find_aliased_columns(design[:, 0], starts_with_constant=True)]
    try:
        fit = fit_mixed_model(
            family, design[:, 0], random_design[:, 0], index.codes, y.select_chain(0)
        )
    except ValueError as error:
        raise NotApplicable(f"the mixed model cannot be fitted: {error}") from None
    table_count, size = design.shape[1], len(random_design)
    params = np.tile(fit.params, (table_count, 1))
    if isinstance(family, IterativeFamily):
        coef, nuisance = family.unpack(params, len(design))
    else:
        coef, nuisance = Parameters(params[:, None], fit.variance_params[None, -1:])
    terms = family.compute_row_statistics(y, nuisance)
    eta = compute_linear_predictor(coef, design)
    floor = VARIANCE_FLOOR * (fit.variance_params.max() or 1.0)
    effects = np.repeat(fit.modes.T[:, None], table_count, axis=1)
    conditional = EffectConditional(
        OffsetLikelihood(family, eta, terms, np.ones((1, 1, 1))),
        random_design,
        index,
        (fit.random_cov + floor * np.eye(size))[None],
        effects,
    )
    effects = conditional.propose_effects(rng)
    for _ in range(EFFECT_STEPS):
        effects = conditional.sample_effects(effects, rng)
    offset = conditional.compute_offset(effects)
    return ((offset - offset.mean()) / offset.std())[None]
