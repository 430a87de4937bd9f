import ast
import subprocess
import sys

import pytest

from rig import ROOT

LAYERS = ["core", "backends", "wire", "proxy"]


def imported_by(folder):
    nodes = (node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).removeprefix("litellm_guards.").split(".")[0] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_point_one_way(layer):
    imported = set(imported_by(ROOT / "litellm_guards" / layer))
    assert "core" in imported
    assert not imported & {"litellm", *LAYERS[LAYERS.index(layer) + 1 :]}


def test_the_rules_have_no_io_and_no_clock():
    assert not set(imported_by(ROOT / "litellm_guards/core")) & {
        "asyncio",
        "datetime",
        "httpx",
        "logging",
        "os",
        "time",
    }


def test_the_client_and_the_command_start_without_litellm():
    code = "import sys, litellm_guards.client, litellm_guards.cli; print('litellm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
