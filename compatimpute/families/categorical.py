"""The base class of families with a categorical outcome."""

from abc import abstractmethod

import numpy as np

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families.iterative import IterativeFamily


class CategoricalFamily(IterativeFamily):
    """A family whose outcome is a code from 0 to ``n_levels - 1``."""

    n_levels: int

    @abstractmethod
    def compute_log_probabilities(self, eta: Array, nuisance: Array, n_values: int) -> Array: ...

    def compute_probabilities(self, eta: Array, nuisance: Array) -> Array:
        """Return (levels, chains, rows)."""
        return np.exp(self.compute_log_probabilities(eta, nuisance, self.n_levels))

    def compute_mean(self, eta: Array, nuisance: Array) -> Array:
        return self.compute_probabilities(eta, nuisance)

    def simulate(self, eta: Array, nuisance: Array, y: Response, rng: np.random.Generator) -> Array:
        cumulative = self.compute_probabilities(eta, nuisance)[:-1].cumsum(axis=0)
        return (cumulative <= rng.random(eta.shape[1:])).sum(axis=0, keepdims=True, dtype=float)

    def compute_proportions(self, y: Response) -> Array:
        """Return each level's proportion of one table's outcome, kept above zero."""
        counts = np.bincount(y.values.astype(np.intp), minlength=self.n_levels) + 0.5
        return counts / counts.sum()
