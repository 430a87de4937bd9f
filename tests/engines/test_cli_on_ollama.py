"""`init` and `doctor` on a real Ollama."""

import json

import yaml
from typer.testing import CliRunner

from litellm_guards.cli import app
from rig.proxy import config, deployment, environment
from rig.scripted import ANSWER_TEXT


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], env=environment(), catch_exceptions=False)
    return json.loads(result.stdout)


def test_init_loads_no_model_and_its_entry_is_guarded(ollama, proxy, tmp_path):
    ollama.unload()
    path = tmp_path / "config.yaml"
    command("init", ollama.url, "--output", path)
    assert (command("doctor", path)["problems"], ollama.loaded()) == ([], {})

    entries = yaml.safe_load(path.read_text())["model_list"]
    [entry] = (entry for entry in entries if entry["litellm_params"]["model"] == "ollama_chat/endless-answer:latest")
    model = proxy.add(entry)
    try:
        assert proxy.ask(model, guards={"max_thinking_tokens": 30}, store=False).text == ANSWER_TEXT
    finally:
        proxy.remove(model)
    [found] = (found for found in command("doctor", path)["models"] if found["model"] == model)
    assert (found["live_window"], "answer" in found["guarded"]) == (ollama.loaded()[model], True)


def test_doctor_finds_it_guarded_under_openai(ollama, tmp_path):
    entry = deployment("m", ollama.api_base, params={"model": "openai/brief-answer"})
    path = tmp_path / "config.yaml"
    path.write_text(yaml.safe_dump(config(entry)))
    assert command("doctor", path)["models"][0]["server"] == "ollama"
