"""The package, installed outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from rig import ROOT
from rig.proxy import Proxy, config, deployment

UV = Path(sys.executable).with_name("uv")


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def source(tmp_path):
    """Only what the image's build is given."""
    folder = tmp_path / "source"
    folder.mkdir()
    for name in (ROOT / "docker/Dockerfile.dockerignore").read_text().split("!")[1:]:
        path = ROOT / name.strip()
        copy = shutil.copytree if path.is_dir() else shutil.copy
        copy(path, folder / name.strip())
    return folder


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_once_installed_it_loads_and_guards(own, source, tmp_path, ruminator, kind):
    if kind == "wheel":
        run(UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
    else:
        for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@test", "commit", "-m."]):
            run("git", *step, cwd=source)
        package = f"litellm-guards @ git+{source.as_uri()}"
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(UV, "pip", "install", "--quiet", "--no-deps", "--python", venv, package)
    shutil.rmtree(source)
    # LiteLLM is borrowed from this environment. Its link to the checkout is a .pth file, which is not followed there.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin/litellm").write_text(f"#!{venv}/bin/python\nfrom litellm import run_server\nrun_server()\n")
    (venv / "bin/litellm").chmod(0o755)

    where = run(venv / "bin/python", "-I", "-c", "import litellm_guards; print(*litellm_guards.__path__)").strip()
    assert Path(where) == packages / "litellm_guards"
    assert Path(where, "client/pi/guards.ts").exists()
    assert "doctor" in run(venv / "bin/litellm-guards", "--help")
    entry = deployment("qwen", ruminator.api_base, guards={"max_thinking_tokens": 25})
    proxy = own(Proxy(python=venv / "bin/python")).start(config(entry), env={"PYTHONPATH": ""})
    assert proxy.ask("qwen").report["used"] == 25
