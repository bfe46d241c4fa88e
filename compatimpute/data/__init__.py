"""Input validation, and conversion between input containers and numeric matrices."""

from compatimpute.data.array_frame import to_array
from compatimpute.data.column import Column, PassthroughColumnError, format_values, get_column_index
from compatimpute.data.completions import Completions
from compatimpute.data.containers import open_table
from compatimpute.data.encoding import UnknownLabelsError, mask_markers
from compatimpute.data.frame import Frame, NamedFrame
from compatimpute.data.multioutput import OutputComponents, is_multioutput, mask_complete_outputs
from compatimpute.data.outcome import Outcome, read_outcome, read_outcome_like
from compatimpute.data.pandas_frame import PandasFrame
from compatimpute.data.parquet import read_parquet, write_parquet
from compatimpute.data.reading import explain_empty, read_table, read_table_like
from compatimpute.data.response import Response
from compatimpute.data.survey import SurveyDesign, SurveySample
from compatimpute.data.table import Table
from compatimpute.data.text import parse_labels

__all__ = [
    "Column",
    "Completions",
    "Frame",
    "NamedFrame",
    "Outcome",
    "OutputComponents",
    "PandasFrame",
    "Response",
    "SurveyDesign",
    "SurveySample",
    "PassthroughColumnError",
    "Table",
    "UnknownLabelsError",
    "explain_empty",
    "format_values",
    "is_multioutput",
    "mask_complete_outputs",
    "mask_markers",
    "to_array",
    "parse_labels",
    "open_table",
    "get_column_index",
    "read_table_like",
    "read_outcome",
    "read_outcome_like",
    "read_parquet",
    "read_table",
    "write_parquet",
]
