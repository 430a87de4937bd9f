import shlex
from contextvars import copy_context
from dataclasses import replace

import pytest

from litellm_guards.rules.request.window import Heal
from litellm_guards.telemetry import log
from rig.records import record

HEALTHY = record(call_id="abc-1")


def test_a_models_name_cannot_forge_a_line(caplog):
    log.attempt_ended(replace(HEALTHY, model='a "name"\nERROR forged', lifted_from=1))
    [line] = caplog.text.splitlines()
    assert line.endswith('(a "name"\\nERROR forged) call_id=abc-1')


@pytest.mark.parametrize("call_id", ["a cause=loop", "100%s", "it's", "$(id)"])
def test_a_call_id_stays_one_word(caplog, call_id):
    log.attempt_ended(replace(HEALTHY, lifted_from=1, call_id=call_id))
    assert shlex.split(caplog.messages[0].split("(qwen)")[1]) == [f"call_id={call_id}"]


def test_a_line_about_the_server_has_no_call_id_though_a_request_set_it_off(caplog):
    def in_a_request():
        log.call_id.set("abc\n1")
        log.healed("qwen", Heal(10, 20, was_configured=False))
        log.not_ended_in_place("qwen")

    copy_context().run(in_a_request)
    assert [line.split("(qwen)")[1] for line in caplog.messages] == ["", " call_id='abc\\n1'"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"finish_reason": "error", "server_down": True}, "the server is down"),
        ({"finish_reason": "error", "mode": "observe"}, "an attempt failed: finish_reason=error"),
        ({"finish_reason": "timeout"}, "an attempt failed: finish_reason=timeout"),
        ({"finish_reason": "disconnected"}, "the client left"),
    ],
)
def test_a_failed_attempt_has_one_line_and_a_healthy_one_has_none(caplog, fields, said):
    log.attempt_ended(HEALTHY)
    log.attempt_ended(replace(HEALTHY, **fields))
    [line] = caplog.messages
    assert line.startswith(f"guards: {said}")
