"""Optimisers, priors and posterior samplers that do not depend on the regression family."""

from compatimpute.estimation.linear_algebra import compute_cross_products, compute_linear_predictor
from compatimpute.estimation.log_weights import compute_logsumexp, sample_categorical
from compatimpute.estimation.maximum_likelihood import TOLERANCE, Fit
from compatimpute.estimation.mixture_regression import MixtureDraw, MixtureRegression
from compatimpute.estimation.multinomial_bootstrap import MultinomialBootstrap
from compatimpute.estimation.newton import Objective, maximise_objective
from compatimpute.estimation.normal_regression import compute_ridge_penalty, draw_normal_regression

__all__ = [
    "compute_cross_products",
    "compute_linear_predictor",
    "compute_logsumexp",
    "sample_categorical",
    "TOLERANCE",
    "Fit",
    "MixtureDraw",
    "MixtureRegression",
    "MultinomialBootstrap",
    "Objective",
    "maximise_objective",
    "draw_normal_regression",
    "compute_ridge_penalty",
]
