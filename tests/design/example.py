"""A small mixed table, as a frame for formulaic and as the arrays that the design layer takes."""

import numpy as np
import pandas as pd

from compatimpute.data.column import Column
from compatimpute.design import build_analysis_design, build_imputation_design, parse_formula


def make_example_frame(n=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.uniform(1, 3, n),
            "w": rng.normal(size=n),
            "g": pd.Categorical(rng.choice(list("abc"), n)),
            "h": pd.Categorical(rng.choice(["no", "yes"], n)),
            "o": pd.Categorical(rng.choice(["lo", "mid", "hi"], n), ["lo", "mid", "hi"], True),
            "b": rng.random(n) < 0.5,
            "k": rng.integers(1, 5, n),
            "p q": rng.uniform(1, 2, n),
        }
    )


def encode_frame(frame):
    columns, values = [], []
    for name, series in frame.items():
        if isinstance(series.dtype, pd.CategoricalDtype):
            columns.append(Column(name, tuple(series.cat.categories), series.cat.ordered))
            values.append(series.cat.codes.where(series.notna()))
        else:
            columns.append(Column(name, (False, True) if series.dtype == bool else None))
            values.append(series)
    return tuple(columns), np.array(values, dtype=float).T


FRAME = make_example_frame()
COLUMNS, OBSERVED = encode_frame(FRAME)


def fit_analysis(text, frame=FRAME):
    columns, observed = encode_frame(frame)
    return build_analysis_design(parse_formula(text, columns), columns, observed)


def fit_imputation(text, frame=FRAME, exclude=()):
    columns, observed = encode_frame(frame)
    return build_imputation_design(parse_formula(text, columns), columns, observed, exclude)
