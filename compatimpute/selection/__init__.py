"""Model selection: functions from data to an immutable `ImputationSpec`, and their thresholds."""

from compatimpute.selection.cluster_spec import ClusterSpec
from compatimpute.selection.clusters import ClusteredTable
from compatimpute.selection.columns import ColumnOptions, infer_column_spec
from compatimpute.selection.constrained_columns import (
    adapt_column_options,
)
from compatimpute.selection.constraints import select_constraints
from compatimpute.selection.declared_constraints import (
    DeclaredRules,
    iter_column_entries,
    parse_declared_rules,
)
from compatimpute.selection.derived_columns import find_derived_columns
from compatimpute.selection.direct_columns import add_direct_columns
from compatimpute.selection.disjoint_columns import find_disjoint_pairs, limit_error_variance
from compatimpute.selection.limits import infer_natural_bounds, truncate_supports
from compatimpute.selection.linear import build_linear_spec, drop_unidentified_regressors
from compatimpute.selection.models import SelectionData, select_models
from compatimpute.selection.residuals import compute_non_normality
from compatimpute.selection.spec import ImputationSpec, OutcomeModel
from compatimpute.selection.unobserved_levels import describe_unobserved_levels

__all__ = [
    "DeclaredRules",
    "adapt_column_options",
    "describe_unobserved_levels",
    "iter_column_entries",
    "parse_declared_rules",
    "select_constraints",
    "ClusterSpec",
    "ClusteredTable",
    "ColumnOptions",
    "ImputationSpec",
    "OutcomeModel",
    "SelectionData",
    "add_direct_columns",
    "build_linear_spec",
    "compute_non_normality",
    "drop_unidentified_regressors",
    "find_derived_columns",
    "find_disjoint_pairs",
    "infer_column_spec",
    "infer_natural_bounds",
    "limit_error_variance",
    "select_models",
    "truncate_supports",
]
