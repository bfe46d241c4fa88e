import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

from compatimpute import (
    AdditiveBaselineImputer,
    Imputations,
    InteractionCompatibleImputer,
    compare_imputation_models,
    compare_imputers,
    plots,
    tipping_point,
)
from compatimpute.plots.layout import format_labels
from tests.tables import make_mixed_table, make_simple_table

plt.switch_backend("agg")
PRICE, OTHER = "_price in $ or $^{", "z$ " + "very " * 30 + "long$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def special_names():
    X, y = make_simple_table(200)
    X, y = X.rename(columns={"x": PRICE, "z": OTHER}), pd.Series(y, name="$\\y$")
    imputer = InteractionCompatibleImputer(f"`{PRICE}` * `{OTHER}`", random_state=0)
    return X, y, imputer.fit_impute(X, y, 3)


@pytest.fixture(scope="module")
def mixed_imputations():
    X, y = make_mixed_table(200)
    return InteractionCompatibleImputer("normal * binary", random_state=0).fit_impute(X, y, 2)


def make_cv_table(X, y):
    return compare_imputers({PRICE: SimpleImputer(), OTHER: SimpleImputer()}, X, y, Ridge(), cv=2)


def make_survival_curves(X, y):
    outcome = np.column_stack([np.exp(-y / 3), y > -1])
    imputer = InteractionCompatibleImputer("w", family="cox", random_state=0)
    pooled = imputer.fit_impute(X[["w"]], outcome, 2).pool()
    return pooled.predict_survival(pd.DataFrame({"w": [0.0, 1.0]}, index=[PRICE, OTHER]))


PLOT_ARGUMENTS = {
    "missingness": lambda X, y, draws: (X, y),
    "traces": lambda X, y, draws: (draws,),
    "observed_imputed": lambda X, y, draws: (draws, PRICE),
    "residual_spread": lambda X, y, draws: (draws, PRICE, OTHER),
    "conditional": lambda X, y, draws: (draws, PRICE),
    "forest": lambda X, y, draws: ({PRICE: draws.pool(), OTHER: draws.pool()},),
    "cross_validation": lambda X, y, draws: (make_cv_table(X, y),),
    "survival": lambda X, y, draws: (make_survival_curves(X, y),),
    "tipping": lambda X, y, draws: (
        tipping_point(draws, PRICE, draws.pool().params.index[1], [1]),
    ),
}


@pytest.mark.parametrize("name", plots.__all__)
def test_special_names_are_escaped_and_fit_in_figure(special_names, name):
    ax = getattr(plots, name)(*PLOT_ARGUMENTS[name](*special_names))
    ax.figure.draw_without_rendering()
    texts = [text.get_text() for text in ax.findobj(Text)]
    assert any(r"_price in \$ or \$^{" in text for text in texts)
    assert not any(map(is_math_text, texts))
    assert ax.get_position().width > 0.35
    drawn, page = ax.get_tightbbox(), ax.figure.bbox.padded(2)
    assert page.contains(drawn.x0, drawn.y0) and page.contains(drawn.x1, drawn.y1)


@pytest.mark.parametrize("name", plots.__all__)
def test_ax_argument_creates_no_figure(special_names, name):
    ax = Figure().subplots()
    assert getattr(plots, name)(*PLOT_ARGUMENTS[name](*special_names), ax=ax) is ax
    assert ax.has_data() and not plt.get_fignums()


def test_patterns_are_counted_and_ordered():
    X = pd.DataFrame({"a": [1, 2, 3, 4, 5, None], "b": [None, None, None, 1, 2, None]})
    ax = plots.missingness(X, max_patterns=2)
    assert [t.get_text() for t in ax.get_yticklabels()] == ["b", "a"]
    assert [t.get_text() for t in ax.get_xticklabels()] == ["3", "2"]
    assert ax.collections[1].get_offsets().tolist() == [[0, 0]]
    assert "1 more in 1 rarer" in ax.get_xlabel()


def test_forest_draws_the_tables_intervals():
    table = compare_imputation_models(
        *make_simple_table(), "x * z", n_imputations=2, random_state=0
    )
    ax, rows = plots.forest(table, "z:x"), table[table["term"] == "x:z"]
    ends = [lines.get_segments()[0][:, 0] for lines in ax.collections]
    np.testing.assert_allclose(ends, rows[["lower", "upper"]])
    assert [t.get_text() for t in ax.get_yticklabels()] == rows["imputer"].tolist()
    assert len({line.get_marker() for line in ax.lines[: len(rows)]}) == len(rows)
    assert "Intercept" not in [t.get_text() for t in plots.forest(table).get_yticklabels()]


@pytest.mark.parametrize("column", ["binary", "nominal", "count", "semicontinuous", "flexible"])
def test_conditional_and_observed_imputed_support_every_column_kind(mixed_imputations, column):
    ax = plots.conditional(
        mixed_imputations, column, additive=column == "semicontinuous", ax=Figure().gca()
    )
    assert "their product: compatible" in ax.get_legend_handles_labels()[1]
    assert len(plots.observed_imputed(mixed_imputations, column, ax=Figure().gca()).lines) >= 8


def test_invalid_argument_raises(mixed_imputations):
    X, y = make_simple_table(100)
    baseline = AdditiveBaselineImputer(random_state=0)
    additive = baseline.fit_impute(X, y, 2)
    for call, message in [
        (lambda: plots.conditional(additive, "x"), "no likelihood"),
        (lambda: plots.conditional(additive, "x", row=-1), "index of a row"),
        (lambda: plots.observed_imputed(additive, "w"), "no missing values"),
        (lambda: plots.traces(baseline.impute(X, y, 2)), "no chains"),
        (lambda: plots.traces(Imputations.from_long(additive.to_long(), "y")), "long table"),
        (
            lambda: plots.residual_spread(mixed_imputations, "nominal", "normal"),
            "no residual spread",
        ),
        (lambda: plots.forest(X), "compare_imputation_models"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 20), st.integers(0, 20), st.sets(st.integers(0, 300), min_size=2, max_size=20)
)
def test_long_names_stay_short_and_distinct(before, after, items):
    short = format_labels(f"{'word ' * before}item {k}{' more' * after}" for k in items)
    assert len(set(short)) == len(items) and max(map(len, short)) <= 32


def test_matplotlib_is_optional_and_import_error_names_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from compatimpute import ampute, plots\n"
        "plots.missingness(ampute([[1.5, 2], [2.5, 4], [3.5, 1]], random_state=0))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.strip().endswith('pip install ".[plot]"')
