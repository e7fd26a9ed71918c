"""The direction of imports, and the boundary at the score table."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fuaudit
from fuaudit.cli.app import run

ROOT = Path(fuaudit.__file__).parent
# Each may import only those after it.
LAYERS = """cli api report studies erasure sources references scoring reconstruction runs simulation
models arguments settings_file data audit settings schema options usercode outputs files progress
seeds arrays errors""".split()  # noqa: SIM905


def modules():
    for path in ROOT.rglob("*.py"):
        name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        yield name.removesuffix(".__init__"), ast.parse(path.read_text())


def imports(types_too):
    """Each module's imports from the package, with those inside functions."""
    trees, graph = dict(modules()), {}
    for name, tree in trees.items():
        blocks = [n for n in tree.body if isinstance(n, ast.If) and not types_too]
        skipped = {node for block in blocks for node in ast.walk(block)}
        graph[name] = {
            f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in trees else node.module
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node not in skipped
            for alias in node.names
        } & (trees.keys() - {"fuaudit"})
    return graph


def test_imports_point_down():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    graph = {
        name: found for name, found in imports(True).items() if "__" not in name and "." in name
    }
    assert [(a, b) for a, found in graph.items() for b in found if layer(b) < layer(a)] == []


def test_no_module_imports_itself_in_a_circle():
    graph = imports(False)
    assert len([*TopologicalSorter(graph).static_order()]) == len(graph) > 200


def test_no_function_changes_a_global():
    nodes = ((name, node) for name, tree in modules() for node in ast.walk(tree))
    assert [name for name, node in nodes if isinstance(node, ast.Global)] == []


def loaded_by(code):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()


def test_the_audit_needs_no_pytorch():
    names = [name for name, _ in modules() if name.startswith("fuaudit.audit")]
    loaded = loaded_by(f"import {', '.join(names)}")
    assert "fuaudit.audit.attacks.white_box" in loaded
    assert "torch" not in loaded


def test_help_loads_no_numerical_library():
    loaded = loaded_by("from fuaudit.cli.app import run; run(['attack', '--help'])")
    assert "typer" in loaded
    assert not {"torch", "numpy", "pydantic"} & {*loaded}


def test_help_begins_with_the_few_options_that_most_users_need(capsys):
    run(["attack", "--help"])
    first = capsys.readouterr().out.partition("Main options:")[2].partition("\n\n")[0]
    flags = [line.split()[0] for line in first.splitlines() if line.startswith("  --")]
    assert flags == [
        "--forget",
        "--shadow",
        "--retain",
        "--label",
        "--threat",
        "--report",
        "--json",
    ]


def test_a_keyword_that_a_command_lacks_is_refused():
    with pytest.raises(TypeError, match="shadowz"):
        fuaudit.attack("old.pt", "new.pt", shadowz=3)
