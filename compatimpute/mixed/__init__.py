"""Mixed models with one grouping factor: fits to complete data, and posterior draws."""

from compatimpute.mixed.cluster_index import ClusterIndex
from compatimpute.mixed.covariance import (
    pack_symmetric,
    transform_to_unconstrained,
    unpack_symmetric,
)
from compatimpute.mixed.fitting import (
    check_mixed_family,
    compute_mixed_log_likelihood,
    fit_mixed_model,
)
from compatimpute.mixed.result import MixedFit

__all__ = [
    "ClusterIndex",
    "MixedFit",
    "check_mixed_family",
    "compute_mixed_log_likelihood",
    "fit_mixed_model",
    "pack_symmetric",
    "transform_to_unconstrained",
    "unpack_symmetric",
]
