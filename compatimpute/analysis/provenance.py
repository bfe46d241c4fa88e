"""The fitted models and MCMC traces that produced a set of imputations."""

from collections.abc import Callable
from dataclasses import dataclass

from compatimpute._typing import Array
from compatimpute.data import Table
from compatimpute.design import Formula
from compatimpute.mcmc import FittedModel, SamplerInput, Trace


@dataclass(frozen=True)
class ImputationProvenance:
    """The fitted models and the chains behind some imputations.

    `build_input` converts a table and y's values to the sampler's input; for a baseline,
    y's fields are then the last columns. `formula` is None for a baseline, and `traces` is empty
    for new rows, whose parameters were fixed.
    """

    fitted: FittedModel
    traces: tuple[Trace, ...]
    build_input: Callable[[Table, Array | None], SamplerInput]
    formula: Formula | None
