"""Claude Code, opencode, Codex and pi, unmodified, each run once and offline against a proxy."""

import json
import os
import platform
import shlex
import signal
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from litellm_guards.cli.agents import AGENTS, ProxyModel
from rig import CACHE, ROOT, programs

_ARCHITECTURE = "arm64" if platform.machine() in ("aarch64", "arm64") else "x64"
_OPENCODE = f"opencode-{sys.platform}-{_ARCHITECTURE}"
_CLAUDE_CODE = f"@anthropic-ai/claude-code-{sys.platform}-{_ARCHITECTURE}"
PACKAGES = (
    "@earendil-works/pi-coding-agent@1.10.0",
    f"{_OPENCODE}@1.19.5",
    "@openai/codex@0.177.3",
    f"{_CLAUDE_CODE}@2.1.358",
    "typescript@5.9.3",
    "@types/node@22",
)
FOLDER = CACHE / "agents"
_OPENCODE_FETCHES = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")
_OFFLINE = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _OPENCODE_FETCHES},
    "OPENCODE_PURE": "1",
    "PI_OFFLINE": "1",
    "PI_SKIP_VERSION_CHECK": "1",
    "PI_TELEMETRY": "0",
}
_CODEX_FETCHES = (
    "check_for_update_on_startup",
    "analytics.enabled",
    "feedback.enabled",
    "features.plugins",
    "features.apps",
)
OFFLINE_FILES = {
    ".codex/config.toml": "\n".join(
        [*(f"{name} = false" for name in _CODEX_FETCHES), 'otel.metrics_exporter = "none"']
    ),
    ".config/opencode/opencode.json": json.dumps(
        {"enabled_providers": ["litellm"], "share": "disabled", "snapshot": False}
    ),
    # opencode downloads its plugin package unless that seems installed.
    ".config/opencode/package-lock.json": json.dumps(
        {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    ),
    ".config/opencode/node_modules/.keep": "",
}
FAST_PROMPTS = ("-fa", "off", "-ctk", "f32", "-ctv", "f32", "-ub", "64")
"""Flags with which llama-server takes half the time over an agent's long prompt to a scripted model."""
ONE_PROMPT = {
    "claude-code": "claude --print",
    "opencode": "opencode run",
    "codex": "codex --profile litellm-guards exec --skip-git-repo-check -",
    "pi": "pi --print",
}
"""How each agent answers the prompt on its standard input, and exits."""
ONE_PROMPT_ARGUMENTS = {
    agent: line.replace(" --profile litellm-guards", "").split()[1:] for agent, line in ONE_PROMPT.items()
}
"""The same, as the ARGS of `litellm-guards run`."""


def search_path() -> str:
    """PATH, with the Node 22 that pi needs at its front."""
    return f"{programs.conda_program('node', 'nodejs 22.*').parent}{os.pathsep}{os.environ['PATH']}"


def modules() -> Path:
    """The `node_modules` folder with all of `PACKAGES`, installed on first use."""
    stamp = FOLDER / ".installed"
    if not stamp.exists() or stamp.read_text() != str(PACKAGES):
        FOLDER.mkdir(parents=True, exist_ok=True)
        quiet = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        install = ["npm", "install", "--prefix", FOLDER, *quiet, *PACKAGES]
        subprocess.run(install, env=os.environ | {"PATH": search_path()}, check=True)
        stamp.write_text(str(PACKAGES))
    return FOLDER / "node_modules"


@dataclass(frozen=True)
class Run:
    status: int
    out: str
    err: str


@dataclass(frozen=True)
class Agents:
    """Each run keeps its settings and its history under `home`."""

    home: Path
    api_base: str
    api_key: str

    def connected(self, agent: str, model: str, *flags: str | Path, prompt: str = "Hello") -> Run:
        """Run an agent on what `litellm-guards connect` prints, and on nothing else."""
        connect = shlex.join(["litellm-guards", "connect", agent, "--url", self.api_base, "--model", model])
        start = f"{ONE_PROMPT[agent]} {shlex.join(map(str, flags))}"
        return self.shell(f'set_up=$({connect})\neval "$set_up"\n{start}', prompt)

    def pi(self, model: str, *flags: str | Path, prompt: str = "Hello", window: int = 40192, **settings: Any) -> Run:
        """Run a pi that was set up by hand. `window` is the one that it believes in."""
        entry = {"id": model, "reasoning": True, "contextWindow": window}
        provider = {"baseUrl": self.api_base, "api": "openai-completions", "apiKey": self.api_key, "models": [entry]}
        self.write(".pi/agent/models.json", json.dumps({"providers": {"proxy": provider}}))
        if settings:
            self.write(".pi/agent/settings.json", json.dumps(settings))
        return self.pi_command("--provider", "proxy", "--model", model, *flags, "--print", prompt=prompt)

    def pi_command(self, *arguments: str | Path, prompt: str = "") -> Run:
        return self.shell(shlex.join(["pi", *map(str, arguments)]), prompt)

    def launched(self, agent: str, model: str, *arguments: str, prompt: str = "Hello") -> Run:
        """Run an agent as `litellm-guards run` would, but on this proxy, which saves starting one."""
        target = ProxyModel(self.api_base.removesuffix("/v1"), model, 65536, 8000, 0, "LITELLM_MASTER_KEY")
        return self.launched_on(target, agent, *arguments, prompt=prompt)

    def launched_on(self, target: ProxyModel, agent: str, *arguments: str, prompt: str = "Hello") -> Run:
        with mock.patch.dict(os.environ, self.environment(), clear=True), chdir(self.home / "work"):
            launch = AGENTS[agent].launch(target, os.environ, self.home, *arguments)
        for path, text in launch.files.items():
            path.write_text(text)
        variables = [f"{name}={value}" for name, value in launch.variables.items()]
        return self.shell(shlex.join(["env", *variables, AGENTS[agent].program, *launch.arguments]), prompt)

    def environment(self, commands: Path | None = None) -> dict[str, str]:
        """The variables that keep the agents in `home` and offline. This also writes the files that do."""
        for name, text in OFFLINE_FILES.items():
            if not (self.home / name).exists():
                self.write(name, text)
        (self.home / "work").mkdir(exist_ok=True)
        path = os.pathsep.join(map(str, [commands or Path(sys.executable).parent, *_program_folders(), search_path()]))
        env = {"HOME": str(self.home), "PATH": path, "NO_COLOR": "1", "LITELLM_MASTER_KEY": self.api_key, **_OFFLINE}
        if commands is None:
            env["PYTHONPATH"] = str(ROOT)
        return env

    def shell(self, script: str, prompt: str = "", commands: Path | None = None, seconds: float = 240) -> Run:
        """Run a script with the agents on its PATH, and the prompt as its standard input.

        `commands` is the folder of a `litellm-guards` to use in place of this checkout's.
        """
        env = self.environment(commands)
        work = self.home / "work"
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = ["sh", "-e", "-c", script]
        with subprocess.Popen(argv, cwd=work, env=env, text=True, start_new_session=True, **pipes) as process:
            try:
                out, err = process.communicate(prompt, timeout=seconds)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return Run(process.returncode, out, err)

    def write(self, name: str, text: str) -> None:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def _program_folders() -> list[Path]:
    """Codex's `codex-path` has ripgrep, which opencode would otherwise download."""
    installed = modules()
    codex = next(installed.glob("@openai/codex-*/vendor/*"))
    return [
        installed / _CLAUDE_CODE,
        installed / _OPENCODE / "bin",
        codex / "bin",
        codex / "codex-path",
        installed / ".bin",
    ]
