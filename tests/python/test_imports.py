"""The shape of the package."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import halfulp


def test_no_modules_import_each_other_even_inside_functions_or_for_types():
    root = Path(halfulp.__file__).resolve().parent
    files = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    imports = {module: set() for module in files}
    for module, path in files.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                for name in (f"{source}.{alias.name}" for alias in node.names):
                    imports[module].add(name if name in files or name == "halfulp._core" else source)
    assert "halfulp.run" in imports["halfulp.network"]
    graphlib.TopologicalSorter(imports).prepare()
