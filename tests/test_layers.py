"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import diffgal

PACKAGE = Path(diffgal.__file__).parent

# A part may import those before it.
LAYERS = """
errors text progress devices calibration measurements conventions
numerics cosmology mass_functions halos links chain tracks loading baryons populations inference extremes
io fitting inferring selecting grids plots cli __init__ __main__
""".split()  # noqa: SIM905

# Opening, saving or drawing a result reaches onward, and only once it is called.
ON_DEMAND = {
    ("loading", "io"),
    ("inference.fit_result", "io"),
    ("inference.fit_result", "plots"),
    ("inference.posterior", "io"),
    ("inference.posterior", "plots"),
}

MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """Each module of the package that this one imports, and whether it does so as it is loaded."""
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
                    yield next(choice for choice in choices if choice in MODULES), node in tree.body


def part(module):
    return module.partition(".")[0]


def test_every_part_has_its_place():
    assert sorted(LAYERS) == sorted(set(map(part, MODULES)))


def test_a_part_imports_only_those_before_it():
    onward = {
        (module, part(other), at_load)
        for module in MODULES
        for other, at_load in imports(module)
        if LAYERS.index(part(other)) > LAYERS.index(part(module))
    }
    assert onward == {(*pair, False) for pair in ON_DEMAND}


def test_no_modules_load_each_other():
    needs = {module: {other for other, at_load in imports(module) if at_load} for module in MODULES}
    assert len(list(TopologicalSorter(needs).static_order())) == len(MODULES)
