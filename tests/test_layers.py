"""Imports go one way, as in the diagram of docs/architecture.md."""

import ast
from pathlib import Path

import pytest

import fastprob

ROOT = Path(fastprob.__file__).parent
# Lowest first. A module may import its own package and those on earlier lines.
LAYERS = [
    {"_native"},
    {"_validation"},
    {"_runtime", "_storage", "_utils"},
    {"_kernels", "_tables"},
    {"_index", "_judging"},
    {"metrics", "_estimator"},
    {f"_models.{path.stem}" for path in (ROOT / "_models").iterdir() if path.stem[0] != "_"},
    {"_auto"},
    {"dask", "plot", "torch", "_torch"},
]
LEVELS = {package: level for level, packages in enumerate(LAYERS) for package in packages}
SOURCES = sorted(p.relative_to(ROOT) for p in ROOT.rglob("*.py") if p.parent != ROOT or p.stem != "__init__")


def package_of(parts):
    return ".".join(parts[: 2 if parts[0] == "_models" else 1])


def imported_modules(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "fastprob":
            parts = node.module.split(".")[1:]
            yield from ([*parts, name.name] for name in node.names) if parts in ([], ["_models"]) else [parts]


@pytest.mark.parametrize("path", SOURCES, ids=str)
def test_imports_go_down(path):
    own = package_of(path.with_suffix("").parts)
    for parts in imported_modules(path):
        other = package_of(parts)
        assert other == own or LEVELS[other] < LEVELS[own] or (own, other) == ("torch", "_torch"), parts
        assert other != "_index" or other == own or len(parts) == 1, "use what _index/__init__.py exports"


def test_no_private_module_lies_at_the_root():
    assert [path.name for path in ROOT.glob("_*.py")] == ["__init__.py"]
