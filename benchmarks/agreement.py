"""Pooled coefficients on three real tables, beside those of smcfcs and jomo.

Run ``python -m benchmarks.agreement``. R's side is stored by tests/reference/agreement.R, with the
same analysis models and, for smcfcs, the same predictor models.
"""

import argparse

from benchmarks.report import format_markdown
from tests.reference_analyses import ANALYSES, compare_with_r


def generate_rows(name, n_imputations):
    for term, row in compare_with_r(name, n_imputations).iterrows():
        yield {
            "analysis": name,
            "peer": row.peer_r,
            "term": f"`{term}`",
            "ours (SE)": f"{row.estimate:.4g} ({row.std_error:.3g})",
            "peer's (SE)": f"{row.estimate_r:.4g} ({row.std_error_r:.3g})",
            "difference in SEs": f"{(row.estimate - row.estimate_r) / row.std_error_r:+.2f}",
            "in Monte Carlo errors": f"{row.distance:+.1f}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--imputations", type=int, default=500)
    n_imputations = parser.parse_args().imputations
    print(format_markdown([row for name in ANALYSES for row in generate_rows(name, n_imputations)]))
