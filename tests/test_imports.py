"""The packages import each other in one direction, and `import mmdkit` loads nothing heavy."""

import ast
import importlib.util
import sys
from pathlib import Path

import pytest

from support import run_python

SOURCE_DIRECTORY = Path(__file__).parents[1] / "python"

# A package imports only from itself and from earlier layers, never from its own layer.
LAYERS = [
    {"_types", "_version", "_native", "_messages"},
    {"exceptions"},
    {"_io", "_display"},
    {"_data"},
    {"_kernels", "_execution"},
    {"_backends"},
    {"_gram"},
    {"_results", "bounds"},
    {"_resampling"},
    {"_conditional", "_change_points"},
    {"_two_sample", "_independence"},
    {"_generative", "_drift", "_multiple"},
    {"_plots", "torch", "sklearn", "causal_learn"},
    {"_report"},
    {"_cli"},
    {"__init__", "__main__"},
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}

# (importer, imported module). These serve Kernel.__call__, plot() and save_report().
EXEMPT_LAZY_IMPORTS = {
    ("mmdkit._change_points.result", "mmdkit._plots"),
    ("mmdkit._drift.history", "mmdkit._plots"),
    ("mmdkit._drift.history", "mmdkit._report"),
    ("mmdkit._drift.segment_ranking", "mmdkit._plots"),
    ("mmdkit._kernels.base", "mmdkit._gram.matrices"),
    ("mmdkit._multiple.results", "mmdkit._plots"),
    ("mmdkit._results", "mmdkit._plots"),
    ("mmdkit._results", "mmdkit._report"),
    ("mmdkit._two_sample.witness", "mmdkit._plots"),
}


def list_imports(module_name, source):
    """Return (absolute name, is_lazy) for each name that `source` imports, at any scope."""
    imports = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imports += [(alias.name, node.is_lazy) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            relative_name = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative_name, module_name.rpartition(".")[0])
            imports += [(f"{base}.{alias.name}", node.is_lazy) for alias in node.names]
    return imports


def find_violations(module_name, source):
    """Return the names that the module imports against the order of `LAYERS`."""
    package = module_name.split(".")[1]
    layer_index = LAYER_INDICES[package]
    exemptions = tuple(
        f"{imported}." for importer, imported in EXEMPT_LAZY_IMPORTS if importer == module_name
    )
    violations = []
    for name, is_lazy in list_imports(module_name, source):
        root, imported_package, *_ = f"{name}.__init__".split(".")
        if root != "mmdkit" or imported_package == package:
            continue
        if is_lazy and f"{name}.".startswith(exemptions):
            continue
        if LAYER_INDICES.get(imported_package, len(LAYERS)) >= layer_index:
            violations.append(name)
    return violations


def test_packages_import_only_from_earlier_layers():
    sources = {
        ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts): path.read_text()
        for path in SOURCE_DIRECTORY.rglob("*.py")
    }
    assert sources
    assert {name.split(".")[1] for name in sources} <= set(LAYER_INDICES)
    violations = [
        f"{name} imports {imported}"
        for name, source in sources.items()
        for imported in find_violations(name, source)
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("source", "is_allowed"),
    [
        ("import numpy", True),
        ("from .terms import Term", True),
        ("from .._data.rows import RowSet", True),
        ("lazy from .._gram.matrices import compute_kernel_matrix", True),
        ("from .._gram.matrices import compute_kernel_matrix", False),
        ("lazy from .._gram import construction", False),
        ("from .. import _execution", False),
        ("from .. import mmd2", False),
        ("import mmdkit", False),
        ("def load():\n    import mmdkit._drift.batch", False),
    ],
)
def test_import_order_check_detects_each_import_form(source, is_allowed):
    assert (find_violations("mmdkit._kernels.base", source) == []) == is_allowed


def list_loaded_third_party_packages(statement):
    """Return the top-level packages outside the standard library that `statement` imports."""
    code = f"""
        import sys
        preloaded = set(sys.modules)
        {statement}
        print(*(set(sys.modules) - preloaded))
    """
    packages = {name.partition(".")[0] for name in run_python(code).split()}
    # Cython extensions such as numpy.random register runtime modules.
    return {name for name in packages - sys.stdlib_module_names if "cython" not in name}


@pytest.mark.parametrize(
    "statement",
    ["import mmdkit", "import mmdkit; mmdkit.mmd_test([0, 1, 2], [3, 4, 5], progress=False)"],
)
def test_no_third_party_package_but_numpy_is_loaded(statement):
    assert list_loaded_third_party_packages(statement) - {"numpy"} == {"mmdkit"}
