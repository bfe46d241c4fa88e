"""Imports point down the layers that docs/architecture.md describes."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "compatimpute"
LAYERS = [
    "_typing",
    "_common",
    "_persistence",
    "data",
    "design",
    "estimation",
    "families",
    "mixed",
    "calibration",
    "predictors",
    "constraints",
    "selection",
    "mcmc",
    "analysis",
    "diagnostics",
    "imputers",
    "estimators",
    "evaluation",
    "sensitivity",
    "plots",
    "conditionals",
    "datasets",
]


def find_imported_layers(source, package):
    """Return what follows "compatimpute." in each import; "" for the package itself."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    paths = [f"{name}.".split(".") for name in names]
    return {path[1] for path in paths if path[0] == PACKAGE.name}


def iter_modules():
    """Yield the path and the layer of each module."""
    for path in sorted(PACKAGE.rglob("*.py")):
        if path != PACKAGE / "__init__.py":
            yield path, path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_every_module_has_a_layer():
    assert {layer for _, layer in iter_modules()} == set(LAYERS)


def test_imports_point_down():
    upward = {}
    for path, layer in iter_modules():
        package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
        allowed = set(LAYERS[: LAYERS.index(layer) + 1])
        if above := find_imported_layers(path.read_text(encoding="utf-8"), package) - allowed:
            upward[path] = above
    assert not upward


@pytest.mark.parametrize(
    ("source", "layers"),
    [
        ("import compatimpute.plots.chains", {"plots"}),
        ("from compatimpute import plots", {"plots"}),
        ("from ..plots import chains", {"plots"}),
        ("def late():\n    from compatimpute.plots.chains import traces", {"plots"}),
        ("lazy import compatimpute.plots", {"plots"}),
        ("import compatimpute", {""}),
        ("import numpy.linalg", set()),
    ],
)
def test_every_import_form_is_detected(source, layers):
    assert find_imported_layers(source, "compatimpute.data") == layers
