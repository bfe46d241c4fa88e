"""The parameter kernels of a calibrated sweep.

A tilt corrects the conditional under particular parameters. If those kept following the imputed
values after its last fit, they could drift without limit. So the sweep first adapts, refitting the
tilts each time, and then holds the other parameters to the draws for which the tilts were fitted.
"""

from collections import deque
from collections.abc import Collection

import numpy as np

from compatimpute._typing import Array
from compatimpute.calibration import ConditionalLogit, TiltPosterior
from compatimpute.mcmc.draws import ParameterDraws
from compatimpute.mcmc.state import State
from compatimpute.mcmc.tilt import build_conditional_logit, compute_row_weights

N_RETAINED_SWEEPS = 5  # the last of the adaptation, whose draws and fits are kept


class TiltParameterKernel:
    """Draw from the tilt's posterior given the rows in which column j is observed."""

    def __init__(self, start: ParameterDraws, j: int) -> None:
        self.j, self.is_adapting = j, True
        self.modes: deque[Array] = deque(maxlen=N_RETAINED_SWEEPS)
        if j in start.tilts:
            self.modes.append(start.tilts[j].mean(axis=0))
        self.model: ConditionalLogit
        self.posterior: TiltPosterior

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        if self.is_adapting:
            start, calibration = (
                self.modes[-1] if self.modes else None,
                state.spec.calibrations[self.j],
            )
            self.model = build_conditional_logit(state, draws, calibration, self.j, rng, start)
            self.posterior = self.model.fit()
            self.modes.append(self.posterior.mode)
        draws.tilts[self.j] = self.posterior.sample(state.layout.n_chains, rng)

    def stop_adapting(self, state: State) -> None:
        mode, row_weights = np.mean(self.modes, axis=0), compute_row_weights(state, self.j)
        self.posterior = self.model.approximate_posterior(mode, row_weights)
        self.is_adapting = False
        del self.model


class RetainedParameterKernel:
    """Resample the parameters of the outcome and of `columns` from `count` earlier draws."""

    def __init__(self, retained: ParameterDraws, count: int, columns: Collection[int]) -> None:
        self.retained = ParameterDraws(retained.outcome, {j: retained.columns[j] for j in columns})
        self.count = count

    def __call__(self, state: State, draws: ParameterDraws, rng: np.random.Generator) -> None:
        chosen = self.retained.take(rng.choice(self.count, state.layout.n_chains, replace=False))
        draws.outcome = chosen.outcome
        draws.columns.update(chosen.columns)
