"""Every family with each of its options, and data from a known model for it."""

import numpy as np

from compatimpute.data import Response
from compatimpute.estimation import compute_linear_predictor
from compatimpute.families import FAMILIES

CASES = {
    **{name: (name, {}) for name in FAMILIES},
    **{
        f"{name}-{link}": (name, {"link": link})
        for name in ("binomial", "ordinal")
        for link in ("probit", "cloglog")
    },
    "nonproportional": ("ordinal", {"nonproportional": [2]}),
}


def make_family(case, n_levels=4):
    name, options = CASES[case]
    return FAMILIES[name].for_outcome(n_levels, **options)


def make_design(rng, n_rows, n_terms=3):
    return np.vstack([np.ones(n_rows), rng.standard_normal((n_terms - 1, n_rows))])


def make_outcome(family, design, rng):
    """Return a response that depends on the first regressor."""
    x = 0.6 * design[1]
    latent = x + rng.logistic(size=len(x))
    exposure = rng.uniform(0.5, 2, len(x))
    time, limit = rng.weibull(1.5, len(x)) * np.exp(-x), rng.exponential(2, len(x))
    category = [np.digitize(latent, [-1, 0, 1.2])]
    outcomes = {
        "numeric": [latent],
        "binary": [latent > 0.5],
        "ordinal": category,
        "nominal": category,
        "count": [rng.poisson(2 * exposure * np.exp(x) * rng.gamma(3, 1 / 3, len(x)))],
        "survival": [np.minimum(time, limit), time <= limit],
    }
    fields = np.array(outcomes[family.outcome_kind], dtype=float)
    return Response(*fields, exposure=exposure if family.outcome_kind == "count" else None)


def repeat_over_chains(design, n_chains):
    return np.repeat(design[..., None, :], n_chains, axis=-2)


def draw_parameters(family, design, y, rng, n_chains=4, n_sweeps=1):
    """Return the parameters of each sweep, for one table repeated in every chain."""
    design, y, n_rows = repeat_over_chains(design, n_chains), y.add_chain_axis(), y.row_count
    posterior = family.create_posterior(design, y, n_changing=n_rows // 3, n_informative=n_rows)
    return [posterior.draw(design, y, rng) for _ in range(n_sweeps)]


def compute_eta(parameters, design):
    return compute_linear_predictor(
        parameters.coef, repeat_over_chains(design, len(parameters.coef))
    )


def make_case(case, n_rows, n_terms=3, seed=0):
    rng, family = np.random.default_rng(seed), make_family(case)
    design = make_design(rng, n_rows, n_terms)
    return family, design, make_outcome(family, design, rng), rng
