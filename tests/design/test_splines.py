"""ns() against stored values of R's splines::ns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.design.example import fit_analysis

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "ns.json").read_text())


@pytest.mark.parametrize("text", REFERENCE["bases"])
def test_ns_matches_r(text):
    design = fit_analysis(text, pd.DataFrame({"x": REFERENCE["x"]}, dtype=float))
    basis = design.compute_matrix([np.array(REFERENCE["grid"])])[1:]
    assert_allclose(basis.T, REFERENCE["bases"][text], atol=1e-9)


def test_ns_moves_a_boundary_quantile_inside():
    frame = pd.DataFrame({"x": [0.0] * 5 + [2, 4, 8, 9, 10, 11]})  # quartiles 0, 2 and 8.5
    expected = fit_analysis("ns(x, knots=[0.25, 2, 8.5])", frame).compute_matrix(frame.to_numpy().T)
    assert_allclose(fit_analysis("ns(x, df=4)", frame).compute_matrix(frame.to_numpy().T), expected)
    with pytest.raises(ValueError, match="all interior knots equal 0"):
        fit_analysis("ns(x, df=2)", frame[:8])
