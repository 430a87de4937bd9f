"""`doctor` loads the installed LiteLLM, and shows what the guard loses on it."""

import subprocess

import pytest
import yaml

from rig.fakes.engines import FakeLlama
from rig.proxy import config, deployment

LACKS_A_NAME_AND_BREAKS_STREAMS = """
from litellm.proxy import proxy_server
del proxy_server.count_request_tokens

generate = proxy_server.async_data_generator
async def without_finish(*arguments, **named):
    async for event in generate(*arguments, **named):
        if '"length"' not in str(event):
            yield event
proxy_server.async_data_generator = without_finish
"""
LACKS_WHAT_ATTACHING_TAKES = """
import litellm.proxy.proxy_server, litellm.utils
del litellm.utils.load_credentials_from_list
"""


@pytest.fixture
def doctor(command, tmp_path, own):
    settings = config(deployment("qwen", own(FakeLlama()).api_base))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))

    def doctor(change=None):
        if change is None:
            return command("doctor", "config.yaml", "--json")
        (tmp_path / "sitecustomize.py").write_text(change)
        return command("doctor", "config.yaml", "--json", PYTHONPATH=str(tmp_path))

    return doctor


def test_a_feature_that_is_off_and_a_fault_in_the_self_test_are_problems(doctor):
    result = doctor(LACKS_A_NAME_AND_BREAKS_STREAMS)
    lacking, streaming = (found["problem"] for found in result.data["problems"])
    assert result.exit_code == 1
    assert "count_request_tokens" in lacking
    assert "streamed" in streaming


def test_a_litellm_that_stops_the_proxy_is_named_with_the_versions_that_work(doctor):
    [found] = doctor(LACKS_WHAT_ATTACHING_TAKES).data["problems"]
    assert "load_credentials_from_list" in found["problem"]
    assert "1.108.22" in found["problem"]


def test_a_litellm_that_has_passed_is_not_loaded_again(doctor, monkeypatch):
    assert doctor().exit_code == 0
    monkeypatch.delattr(subprocess, "run")
    assert doctor().exit_code == 0
