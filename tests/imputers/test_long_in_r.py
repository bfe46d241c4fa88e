"""R pools the long table with the manual's recipe. Skipped without R, mice and jsonlite."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from compatimpute import InteractionCompatibleImputer

MANUAL = Path(__file__).parents[2] / "docs" / "storage.md"
SCRIPT = """
for (name in c("mice", "jsonlite")) if (!requireNamespace(name, quietly = TRUE)) quit(status = 77)
{recipe}
pooled <- mice::pool(with(imp, lm(y ~ g + grade + x * z)))
write.csv(summary(pooled), row.names = FALSE)
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_mice_reproduces_the_pooled_result(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "z"])
    y = (X["x"] * X["z"] + rng.normal(size=200)).rename("y").mask(X.index % 11 == 0)
    # R sorts "a" before "B" in most locales; Python does not.
    X["g"] = pd.Series(rng.choice(["a", "B"], 200)).mask(X.index % 7 == 0)
    X["grade"] = pd.Categorical(rng.integers(1, 4, 200), [3, 2, 1])
    X.loc[::5, ["x", "grade"]] = np.nan
    imputer = InteractionCompatibleImputer("g + grade + x * z", random_state=0)
    imputations = imputer.fit_impute(X, y, 5)
    long = imputations.to_long()
    long.to_csv(tmp_path / "imputations.csv", index=False)
    (tmp_path / "categories.json").write_text(json.dumps(long.attrs["categories"]))
    recipe = re.search(r"```r\n(.*?)summary", MANUAL.read_text(encoding="utf-8"), re.S)[1]
    command = ["Rscript", "-e", SCRIPT.format(recipe=recipe)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if process.returncode == 77:
        pytest.skip("mice or jsonlite is not installed")
    assert process.returncode == 0, process.stderr
    expected = pd.read_csv(io.StringIO(process.stdout))[["estimate", "std.error", "df"]]
    actual = imputations.pool().summary()[["estimate", "std_error", "df"]]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
