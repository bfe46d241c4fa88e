"""The cell kernel that updates one column's missing values from their full conditional."""

from dataclasses import dataclass

import numpy as np

from compatimpute._typing import Array
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.layout import Batch
from compatimpute.mcmc.likelihood import LikelihoodFactor
from compatimpute.mcmc.samplers import sample_cells
from compatimpute.mcmc.state import State
from compatimpute.mcmc.tilt import build_tilted_likelihood


@dataclass(frozen=True)
class ColumnKernel:
    """Sample column j from its predictor distribution times its likelihood factors."""

    j: int

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        j, model = self.j, state.spec.models[self.j]
        for batch in state.layout.batches[j]:
            values = state.read_values(j, batch)
            current = values[j]
            prior = model.get_distribution(draws.columns[j], batch.select_rows(state.matrix))
            factors = self._build_factors(state, draws, batch, values)
            values[j] = sample_cells(prior, factors, current.ravel(), rng).reshape(current.shape)
            if state.outcome is not None and not batch.has_y:
                # No likelihood rejects the values at which a term such as log(x - z) is undefined.
                is_defined = np.isfinite(
                    state.outcome.design.compute_dependent_terms(j, values)
                ).all(axis=0)
                values[j] = np.where(is_defined, values[j], current)
            state.write_values(j, batch, values)

    def _build_factors(
        self, state: State, draws: ParameterDraws, batch: Batch, values: dict[int, Array]
    ) -> list[LikelihoodFactor]:
        likelihood = state.build_likelihood(draws.outcome, self.j, batch, values)
        if batch.has_y and self.j in draws.tilts:
            return [build_tilted_likelihood(state, draws.tilts[self.j], self.j, batch, likelihood)]
        return [] if likelihood is None else [likelihood]
