"""The user's analysis model: fitted to completed tables, and pooled."""

from compatimpute.analysis.category_order import estimate_category_order, find_conflicting_order
from compatimpute.analysis.external_results import pool
from compatimpute.analysis.identification import join_names
from compatimpute.analysis.joint_tests import JointTest
from compatimpute.analysis.model import (
    AnalysisModel,
    BoundModel,
    ModelFit,
    build_family,
    build_finite_matrix,
    build_response,
    read_model_outcome,
)
from compatimpute.analysis.pooled import Pooled
from compatimpute.analysis.pooling import pool_model
from compatimpute.analysis.provenance import ImputationProvenance
from compatimpute.analysis.rubin import Combined
from compatimpute.analysis.scalar import pool_scalar
from compatimpute.analysis.survival_curves import PooledCurves

__all__ = [
    "AnalysisModel",
    "BoundModel",
    "Combined",
    "JointTest",
    "ModelFit",
    "ImputationProvenance",
    "Pooled",
    "PooledCurves",
    "build_family",
    "find_conflicting_order",
    "estimate_category_order",
    "build_finite_matrix",
    "join_names",
    "pool",
    "pool_model",
    "pool_scalar",
    "read_model_outcome",
    "build_response",
]
