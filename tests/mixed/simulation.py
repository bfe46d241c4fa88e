"""Simulated clustered tables."""

import numpy as np

from compatimpute.data import Response
from compatimpute.families import Binomial, Gaussian, NegativeBinomial, Ordinal, Poisson

CUTPOINTS = [-1.0, 0.2, 1.3]
FAMILY_CASES = {
    "gaussian": (Gaussian(), [1.0]),
    "binomial": (Binomial(), []),
    "binomial-cloglog": (Binomial("cloglog"), []),
    "ordinal": (Ordinal(4), CUTPOINTS),
    "ordinal-probit": (Ordinal(4, "probit"), CUTPOINTS),
    "poisson": (Poisson(), []),
    "negbin": (NegativeBinomial(), [np.log(3)]),
}


def simulate_arguments(name, sizes, seed=0, random_sds=(0.7, 0.4)):
    """Return the arguments of a fit with a constant, a row-level x, a cluster-level w and x * w."""
    rng = np.random.default_rng(seed)
    family, nuisance = FAMILY_CASES[name]
    codes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, w = rng.normal(size=len(codes)), rng.normal(size=len(sizes))[codes]
    design = np.array([np.ones(len(codes)), x, w, x * w])
    random_design = design[: len(random_sds)]
    effects = rng.normal(size=(len(sizes), len(random_sds))) * random_sds
    eta = [0.2, 0.5, -0.3, 0.3] @ design + np.vecdot(effects[codes], random_design.T)
    y = family.simulate(eta[None, None], np.array([nuisance]), Response(0 * eta[None]), rng)
    return family, design, random_design, codes, Response(y[0, 0].astype(float))
