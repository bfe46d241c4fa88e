"""One draw of every model's parameters, for several chains."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from compatimpute._typing import Array
from compatimpute.families import Parameters
from compatimpute.predictors import Draw, map_draws

OUTCOME = -1  # the outcome model's key among column indices


@dataclass
class ParameterDraws:
    """Parameter kernels replace the entries; the arrays in them are never modified."""

    outcome: Parameters | None = None
    columns: dict[int, Draw] = field(default_factory=dict)
    leaders: dict[tuple[int, int], Draw] = field(default_factory=dict)  # by collinear pair
    covariances: dict[int, Array] = field(default_factory=dict)  # of each model's random effects
    cluster_values: dict[int, Array] = field(default_factory=dict)  # (chains, clusters) by column
    tilts: dict[int, Array] = field(default_factory=dict)  # by calibrated column

    def copy(self) -> ParameterDraws:
        return ParameterDraws(**{name: copy(value) for name, value in vars(self).items()})

    def take(self, chains: Array) -> ParameterDraws:
        """Return the draws at the indices `chains`, which wrap around."""
        return _combine_draws(lambda parts: parts[0].take(chains, axis=0, mode="wrap"), [self])


def concatenate_draws(draws: Sequence[ParameterDraws]) -> ParameterDraws:
    return _combine_draws(np.concatenate, draws)


def _combine_draws(
    function: Callable[[list[Array]], Array], draws: Sequence[ParameterDraws]
) -> ParameterDraws:
    first = draws[0]
    return ParameterDraws(
        first.outcome and map_draws(function, [d.outcome for d in draws]),
        {j: map_draws(function, [d.columns[j] for d in draws]) for j in first.columns},
        {pair: map_draws(function, [d.leaders[pair] for d in draws]) for pair in first.leaders},
        covariances={j: function([d.covariances[j] for d in draws]) for j in first.covariances},
        cluster_values={
            j: function([d.cluster_values[j] for d in draws]) for j in first.cluster_values
        },
        tilts={j: function([d.tilts[j] for d in draws]) for j in first.tilts},
    )
