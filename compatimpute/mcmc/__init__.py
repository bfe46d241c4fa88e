"""The MCMC sampler: its state, kernels, convergence criteria and fitted model."""

from compatimpute.mcmc.chain_group import SamplerOutput, Trace
from compatimpute.mcmc.fitted import FittedModel
from compatimpute.mcmc.likelihood import CellLikelihood
from compatimpute.mcmc.new_rows import impute_new_rows
from compatimpute.mcmc.runner import fit_models
from compatimpute.mcmc.sampler_input import SamplerInput
from compatimpute.mcmc.samplers import condition_on_values

__all__ = [
    "CellLikelihood",
    "FittedModel",
    "SamplerInput",
    "SamplerOutput",
    "Trace",
    "condition_on_values",
    "fit_models",
    "impute_new_rows",
]
