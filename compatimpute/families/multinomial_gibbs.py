"""A Gibbs sampler over multinomial levels, for models too large to draw jointly."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.estimation.linear_algebra import compute_inner_products, compute_linear_predictor
from compatimpute.estimation.posterior import ModeTracker
from compatimpute.estimation.prior import WeakPrior
from compatimpute.families.base import Parameters, Posterior, Terms
from compatimpute.families.binomial import Binomial
from compatimpute.families.iterative import RowLikelihood

WARMUP_CYCLES = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class _OffsetResponse(Response):
    offset: Array


class _OneVersusRest(Binomial):
    """A logistic regression with an offset."""

    def compute_row_statistics(self, y: Response, nuisance: Array) -> Terms:
        assert isinstance(y, _OffsetResponse)
        return 2 * y.values - 1, y.offset

    def compute_log_likelihood(self, eta: Array, terms: Terms) -> Array:
        return super().compute_log_likelihood(eta + terms[1], terms[:1])

    def compute_eta_derivatives(self, eta: Array, terms: Terms) -> tuple[Array, Array]:
        return super().compute_eta_derivatives(eta + terms[1], terms[:1])


class CategoryWisePosterior(Posterior):
    """Gibbs steps over the levels: given the others, one level is a logistic regression.

    The cost is linear in the number of levels. The first level has coefficients too, since with
    them fixed at zero the other levels would be correlated and mix slowly.
    """

    def __init__(self, design: Array, proportions: Array, n_informative: int) -> None:
        n_terms, n_chains, _ = design.shape
        self.binary = _OneVersusRest()
        # A contrast of two levels then has the variance that it has in a binary model.
        prior = WeakPrior(
            design, n_informative, np.zeros(n_terms), lambda form: 2 * form, np.empty((0, n_terms))
        )
        self.trackers = [
            ModeTracker(prior, self.binary.get_layout(n_terms), n_chains) for _ in proportions
        ]
        self.log_proportions = np.log(proportions)
        self.coef = np.zeros((n_chains, len(proportions), n_terms))
        self.n_cycles = WARMUP_CYCLES

    def draw(self, design: Array, y: Response, rng: np.random.Generator) -> Parameters:
        for _ in range(self.n_cycles):
            self._run_cycle(design, y, rng)
        self.n_cycles, self.data = 1, (design, y)
        coef = self.coef.copy()
        coef[..., 0] += self.log_proportions
        return Parameters(coef[:, 1:] - coef[:, :1], np.empty((len(coef), 0)))

    def draw_independent(self, last: Parameters, rng: np.random.Generator) -> Parameters:
        """Return the sufficient statistics, each level's sums of the terms, plus sampling noise."""
        design, y = self.data
        members = (y.values == np.arange(1, len(self.trackers))[:, None, None]).astype(float)
        sums, squares = (compute_inner_products(members, terms) for terms in (design, design**2))
        return last._replace(coef=sums + np.sqrt(squares + 1) * rng.standard_normal(sums.shape))

    def _run_cycle(self, design: Array, y: Response, rng: np.random.Generator) -> None:
        # Running totals from both sides give the other levels' odds without a subtraction.
        later = compute_linear_predictor(self.coef, design) + self.log_proportions[:, None, None]
        for level in range(len(later) - 2, 0, -1):
            later[level] = np.logaddexp(later[level], later[level + 1])
        earlier = np.full(design.shape[1:], -np.inf)
        for level, (tracker, log_proportion) in enumerate(
            zip(self.trackers, self.log_proportions, strict=True)
        ):
            rest = np.logaddexp(earlier, later[level + 1]) if level + 1 < len(later) else earlier
            outcome = _OffsetResponse(
                (y.values == level).astype(float), offset=log_proportion - rest
            )
            self.coef[:, level] = tracker.draw(RowLikelihood(self.binary, design, outcome), rng)
            eta = compute_linear_predictor(self.coef[:, level, None], design)[0]
            earlier = np.logaddexp(earlier, eta + log_proportion)
