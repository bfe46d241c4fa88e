"""Fit a mixed model to one complete table: REML if gaussian, Laplace otherwise."""

from functools import cache
from typing import Any

import numpy as np
from scipy.integrate import quad

from compatimpute._typing import Array
from compatimpute.data import Response
from compatimpute.families.base import Family
from compatimpute.families.iterative import SingleIndexFamily
from compatimpute.families.links import Link
from compatimpute.mixed.covariance import (
    compute_cov_gradients,
    compute_expected_information,
    compute_inverse_root,
    get_symmetric_basis,
    pack_gradient,
    pack_symmetric,
    unpack_symmetric,
)
from compatimpute.mixed.data import ClusteredData
from compatimpute.mixed.laplace import LaplaceLikelihood
from compatimpute.mixed.linear import ProfiledLikelihood
from compatimpute.mixed.optimization import Optimum, maximize_likelihood, start_search
from compatimpute.mixed.result import MixedFit

INITIAL_VARIANCE = 0.25  # of each whitened random term
MAX_NUISANCE_VARIANCE = 1e4  # above it, a log-dispersion has no finite estimate
RANK_TOLERANCE = 1e-10


def fit_mixed_model(
    family: Family,
    design: Array,
    random_design: Array,
    cluster_codes: Array,
    y: Response,
    *,
    has_intercept: bool = True,
    start: MixedFit | None = None,
    reml: bool = True,
) -> MixedFit:
    """Fit a model with correlated normal random effects for one grouping factor.

    Parameters
    ----------
    family : Family
        Gaussian, binomial, proportional ordinal, Poisson or negative binomial.
    design : ndarray of shape (terms, rows)
        Columns on any scale, none of them aliased.
    random_design : ndarray of shape (random terms, rows)
        Columns whose coefficients vary by cluster, including the constant for a random intercept.
    cluster_codes : ndarray of shape (rows,)
        Non-negative integers, in any order.
    y : Response
        The outcome, without missing values.
    has_intercept : bool
        Whether the first column of ``design`` is the constant.
    start : MixedFit, optional
        A fit of the same model to similar data, which saves iterations.
    reml : bool
        Whether a gaussian model uses the restricted likelihood.

    Returns
    -------
    MixedFit
    """
    data = _prepare_data(family, design, random_design, cluster_codes, y, has_intercept)
    _check_identifiability(family, data)
    if isinstance(family, SingleIndexFamily):
        return _fit_laplace(family, data, design, y, has_intercept, start)
    return _fit_linear(data, start, reml)


def compute_mixed_log_likelihood(
    family: Family,
    design: Array,
    random_design: Array,
    cluster_codes: Array,
    y: Response,
    params: Array,
    variance_params: Array,
    *,
    has_intercept: bool = True,
) -> float:
    """Return the unrestricted log-likelihood at parameters laid out as in `MixedFit`.

    The other arguments are those of `fit_mixed_model`.
    """
    data = _prepare_data(family, design, random_design, cluster_codes, y, has_intercept)
    size = data.random_term_count
    random_cov = unpack_symmetric(variance_params[: size * (size + 1) // 2], size)
    packed = pack_symmetric(data.whiten_random_cov(random_cov))
    if isinstance(family, SingleIndexFamily):
        whitened = np.linalg.solve(_build_parameter_maps(family, data)[1], params)
        return float(LaplaceLikelihood(family, data).evaluate(np.append(whitened, packed))[0])
    residuals = data.y.values - np.linalg.solve(data.fixed_map, params) @ data.fixed
    likelihood = ProfiledLikelihood(data, data.fixed[:0], residuals, reml=False)
    value = likelihood.evaluate(packed / variance_params[-1])[0]
    ratio = likelihood.residual_variance / variance_params[-1]
    return float(value + 0.5 * data.row_count * (np.log(ratio) + 1 - ratio))


def supports_random_effects(family: Family) -> bool:
    """Whether the family can have random effects."""
    is_single_index = isinstance(family, SingleIndexFamily) and family.outcome_kind != "survival"
    return is_single_index or family.is_gaussian


def check_mixed_family(family: Family) -> None:
    """Raise unless the family can have random effects."""
    if not supports_random_effects(family):
        raise ValueError(
            "Random effects need a gaussian, binomial, poisson, negbin or ordinal family without "
            f"nonproportional terms; got family={family.name!r}."
        )


def _prepare_data(
    family: Family,
    design: Array,
    random_design: Array,
    cluster_codes: Array,
    y: Response,
    has_intercept: bool,
) -> ClusteredData:
    check_mixed_family(family)
    if isinstance(family, SingleIndexFamily) and family.intercept_sign != 1 and not has_intercept:
        design, has_intercept = np.vstack([np.ones(design.shape[1]), design]), True  # cut-points
    return ClusteredData(design, random_design, cluster_codes, y, has_intercept)


def _check_identifiability(family: Family, data: ClusteredData) -> None:
    """Raise if different variance parameters give every cluster the same covariance of y."""
    size = data.random_term_count
    likelihood = ProfiledLikelihood(data, data.fixed[:0], np.arange(data.row_count), reml=False)
    likelihood.evaluate(pack_symmetric(np.eye(size)))
    # The scale of a count's variance is fixed by its mean, so no residual variance competes.
    if family.outcome_kind == "count":
        information = compute_expected_information(likelihood.precisions)
    else:
        information = likelihood.compute_covariance_information()
    if np.linalg.eigvalsh(information)[0] < RANK_TOLERANCE * len(data.sizes):
        raise ValueError(
            f"The variances of {size} random term(s) are not identified by {data.row_count} rows "
            f"in {len(data.sizes)} clusters. Clusters need more rows than random terms, and a "
            "random slope needs a column that varies within clusters."
        )


def _fit_linear(data: ClusteredData, start: MixedFit | None, reml: bool) -> MixedFit:
    size, term_count = data.random_term_count, len(data.fixed)
    # Cross-products of least-squares residuals lose no precision to a large mean of y.
    least_squares = data.fixed @ data.y.values / data.row_count
    residuals = data.y.values - least_squares @ data.fixed
    if np.linalg.norm(residuals) <= 1e-14 * np.linalg.norm(data.y.values):
        raise ValueError("The fixed terms predict y exactly, so its variances cannot be estimated.")
    likelihood = ProfiledLikelihood(data, data.fixed, residuals, reml)
    relative_cov = INITIAL_VARIANCE * np.eye(size)
    if start is not None:
        relative_cov = data.whiten_random_cov(start.random_cov) / start.variance_params[-1]
    objective = start_search(likelihood, np.empty(0), relative_cov)
    optimum = maximize_likelihood(objective, np.empty((0, 0)))

    variance, fixed_map = likelihood.residual_variance, data.fixed_map
    cov = variance * fixed_map @ likelihood.unscaled_cov @ fixed_map.T
    # Given the relative covariance, log(variance) has this gradient and an independent error.
    gradient = -pack_gradient(likelihood.score_moments) / likelihood.df
    log_variance_root = np.append(gradient @ optimum.covariance_root, np.sqrt(2 / likelihood.df))
    relative_root = np.pad(optimum.covariance_root, ((0, 0), (0, 1)))
    gradients = compute_cov_gradients(likelihood.unscaled_cov, likelihood.weighted_design)
    perturbations = np.tensordot(relative_root.T, variance * fixed_map @ gradients @ fixed_map.T, 1)
    perturbations += log_variance_root[:, None, None] * cov
    packed_map = _build_packed_map(data)
    variance_params = variance * np.append(packed_map @ optimum.natural_params, 1.0)
    variance_root = np.outer(variance_params, log_variance_root)
    variance_root[:-1] += variance * packed_map @ relative_root
    params = fixed_map @ (least_squares + likelihood.coefficients)
    cluster_fields = _collect_cluster_fields(data, optimum, likelihood.modes)

    log_likelihood, restricted = optimum.value, None
    if reml:
        restricted = float(optimum.value + np.linalg.slogdet(fixed_map)[1])
        likelihood.reml = False
        relative_cov = unpack_symmetric(optimum.natural_params, size)
        objective = start_search(likelihood, np.empty(0), relative_cov)
        objective.run_search(likelihood.compute_covariance_information())
        log_likelihood = objective.current_value
    return MixedFit(
        params=params,
        cov=cov,
        log_likelihood=float(log_likelihood),
        df_residual=data.row_count - term_count,
        diverged=np.zeros(term_count, bool),
        variance_params=variance_params,
        variance_cov=variance_root @ variance_root.T,
        residual_variance=float(variance),
        cov_perturbations=perturbations,
        restricted_log_likelihood=restricted,
        **cluster_fields,
    )


def _fit_laplace(
    family: SingleIndexFamily,
    data: ClusteredData,
    design: Array,
    y: Response,
    has_intercept: bool,
    start: MixedFit | None,
) -> MixedFit:
    size = data.random_term_count
    likelihood = LaplaceLikelihood(family, data)
    embedding, parameter_map = _build_parameter_maps(family, data)
    inverse_map = np.linalg.inv(parameter_map)
    # Separation does not depend on the random effects, so the plain fit detects it.
    plain_fit = family.fit(design, y, has_intercept)
    if start is None or start.diverged.any() or plain_fit.diverged.any():
        params, random_cov, information = plain_fit.params, INITIAL_VARIANCE * np.eye(size), None
    else:
        params, random_cov = start.params, data.whiten_random_cov(start.random_cov)
        information = np.linalg.pinv(inverse_map @ start.cov @ inverse_map.T, hermitian=True)
    objective = start_search(likelihood, inverse_map @ params, random_cov)
    optimum = maximize_likelihood(objective, information)

    whitened_params, packed = np.split(optimum.natural_params, [likelihood.fixed_count])
    random_cov = unpack_symmetric(packed, size)
    # Satterthwaite's approximation uses the linear model with the weights at the modes.
    working_information, cross_moments = likelihood.compute_working_moments(random_cov)
    root = compute_inverse_root(working_information)
    coefficient_map = embedding @ data.fixed_map
    gradients = compute_cov_gradients(root @ root.T, cross_moments)
    gradients = coefficient_map @ gradients @ coefficient_map.T
    covariance_root = np.linalg.qr(optimum.covariance_root.T, mode="r").T
    packed_map = _build_packed_map(data)
    variance_root = packed_map @ covariance_root
    is_nuisance = ~embedding.any(axis=1)
    is_flat = optimum.fixed_cov.diagonal() > MAX_NUISANCE_VARIANCE
    link = getattr(family, "link", None)
    return MixedFit(
        params=parameter_map @ whitened_params,
        cov=parameter_map @ optimum.fixed_cov @ parameter_map.T,
        log_likelihood=float(optimum.value),
        df_residual=plain_fit.df_residual,
        diverged=np.where(is_nuisance, is_flat, plain_fit.diverged),
        variance_params=packed_map @ packed,
        variance_cov=variance_root @ variance_root.T,
        residual_variance=None if link is None else _compute_latent_variance(link),
        cov_perturbations=np.tensordot(covariance_root.T, gradients, 1),
        **_collect_cluster_fields(data, optimum, likelihood.modes.scores @ random_cov),
    )


def _build_parameter_maps(family: SingleIndexFamily, data: ClusteredData) -> tuple[Array, Array]:
    """Return the linear maps to the family's parameters from coefficients and whitened ones."""
    term_count = len(data.fixed)
    embedding = np.zeros((family.count_parameters(term_count), term_count))
    embedding[family.get_layout(term_count), np.arange(term_count)] = 1.0
    embedding[:, 0] *= family.intercept_sign
    first = int(family.intercept_sign != 1)
    parameter_map = np.eye(len(embedding))
    parameter_map[:, : term_count - first] = embedding @ data.fixed_map[:, first:]
    return embedding, parameter_map


def _build_packed_map(data: ClusteredData) -> Array:
    """Return the linear map from the packed whitened covariance to the user's."""
    basis = get_symmetric_basis(data.random_term_count)
    return pack_symmetric(data.random_map @ basis @ data.random_map.T).T


def _collect_cluster_fields(
    data: ClusteredData, optimum: Optimum, whitened_modes: Array
) -> dict[str, Any]:
    modes = np.zeros((int(data.codes[-1]) + 1, data.random_term_count))
    modes[data.codes] = whitened_modes @ data.random_map.T
    inverse_map = np.linalg.inv(data.random_map)
    return dict(
        modes=modes,
        cluster_count=len(data.codes),
        is_singular=optimum.is_singular,
        random_moments=inverse_map.T @ inverse_map,
    )


@cache
def _compute_latent_variance(link: Link) -> float:
    mean = quad(link.compute_quantile, 0, 1)[0]
    return quad(lambda probability: (link.compute_quantile(probability) - mean) ** 2, 0, 1)[0]
