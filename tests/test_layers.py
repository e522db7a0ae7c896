"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import diffgal

PACKAGE = Path(diffgal.__file__).parent

# A part may import those before it.
LAYERS = """
_interrupts errors text progress devices calibration numerics flags cosmology mass_functions scatter halos
links model io populations tracks extremes plots inference cli __init__ __main__
""".split()  # noqa: SIM905

MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """Each module of the package that this one imports, anywhere in its text."""
    tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (stem + alias.name for alias in node.names):
                if name.startswith("diffgal.") and name != "diffgal.__version__":
                    name = name.removeprefix("diffgal.")
                    holder = name.rpartition(".")[0]
                    choices = (name, f"{name}.__init__", holder, f"{holder}.__init__", "__init__")
                    yield next(choice for choice in choices if choice in MODULES)


def part(module):
    return module.partition(".")[0]


def test_every_part_has_its_place():
    assert sorted(LAYERS) == sorted(set(map(part, MODULES)))


def test_a_part_imports_only_those_before_it():
    pairs = {(module, other) for module in MODULES for other in imports(module)}
    assert not {pair for pair in pairs if LAYERS.index(part(pair[1])) > LAYERS.index(part(pair[0]))}


def test_no_modules_import_each_other():
    needs = {module: set(imports(module)) for module in MODULES}
    assert len(list(TopologicalSorter(needs).static_order())) == len(MODULES)
