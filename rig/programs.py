"""Programs from conda-forge, installed into the cache on first use."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

from rig import CACHE


def conda_program(name: str, spec: str) -> Path:
    prefix = CACHE / "programs" / name
    finished = prefix / ".installed"
    if not finished.exists():
        print(f"Installing {spec} from conda-forge into {prefix}", file=sys.stderr)
        # In a process of its own: the installer's threads can crash the interpreter as it exits.
        subprocess.run([sys.executable, "-m", __name__, spec, prefix], cwd=Path(__file__).parent.parent, check=False)
        if not finished.exists():
            raise RuntimeError(f"could not install {spec} from conda-forge")
    return prefix / "bin" / name


def llama_server() -> Path:
    if on_path := shutil.which("llama-server"):
        return Path(on_path)
    return conda_program("llama-server", "llama.cpp * cpu*" if sys.platform == "linux" else "llama.cpp")


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
    (prefix / ".installed").touch()


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
