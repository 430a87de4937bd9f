"""What `why` and `top` tell of a request that failed at its server."""

import json

import httpx
import pytest
from aiohttp import web

from litellm_guards.cli.monitor.failures import trouble_of
from litellm_guards.cli.run.summary import summary
from litellm_guards.runtime.wire.errors import ErrorReply, server_error
from litellm_guards.telemetry.record import ServerError
from rig.dialogue import logged_turns
from rig.fakes.engines import FakeLlama, replying
from rig.fakes.host import CHAT, error, event, failing
from rig.fakes.script import Drop, Raw, say
from rig.llama import LlamaServer
from rig.records import record
from rig.scripted import model as scripted_model

PROMPT = "A private word"


@pytest.fixture
def told(command, proxy):
    """Runs a command on the shared proxy, and gives its output in one line."""
    return lambda *arguments: " ".join(command(*arguments, "--url", proxy.url).stdout.split())


@pytest.fixture
def attempts(command, proxy):
    return lambda call_id: command("why", call_id, "--url", proxy.url, "--json").data["attempts"]


def call_id_of(reply):
    return reply.headers["x-litellm-call-id"]


def test_a_real_server_that_refuses_the_key_or_lacks_the_route(proxy, serve, own, told, attempts):
    server = own(LlamaServer()).start(scripted_model("thinker"), 2048, "--api-key", "sk-right")
    wrong_key = serve(server, params={"api_key": "sk-wrong"}, backend="llama_cpp")
    wrong_route = serve(server, params={"api_key": "sk-right", "api_base": f"{server.url}/v2"}, backend="llama_cpp")
    for model, status, address, setting in [
        (wrong_key, 401, server.api_base, "api_key"),
        (wrong_route, 404, f"{server.url}/v2", "api_base"),
    ]:
        call_id = call_id_of(proxy.ask(model))
        [attempt] = attempts(call_id)
        assert (attempt["error"]["status"], attempt["address"]) == (status, address)
        for shown in (told("why", call_id), told("top")):
            assert [word for word in (f"HTTP {status}", address, setting) if word not in shown] == []
            assert "sk-" not in shown


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_status_is_kept_and_the_message_is_not(proxy, serve, own, attempts, api, stream, mode):
    server = own(FakeLlama())
    server.overrides[CHAT] = server.overrides["/v1/responses"] = failing(400, f"Bad value for 'tools' in {PROMPT!r}")
    model = serve(server, mode=mode)
    [attempt] = attempts(call_id_of(proxy.ask(model, PROMPT, api=api, stream=stream, tools=True)))
    assert attempt["error"] == {"kind": "status", "status": 400, "fields": ["tools"]}
    assert "private" not in json.dumps([attempt, logged_turns(proxy, model, 1)])


async def a_web_page(_):
    return web.Response(text="<html>Log in</html>", content_type="text/html")


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize(
    ("handler", "script", "kind", "status"),
    [
        (None, [*say("It is"), Drop()], "connection", None),
        (None, say("It is"), "reply", None),
        (None, [*say("It is"), Raw(event({"error": {"message": "no memory", "code": 507}}))], "status", 507),
        (replying({"error": "Unexpected endpoint"}), [], "reply", None),
        (a_web_page, [], "reply", None),
    ],
    ids=["dropped", "unfinished", "late error", "error under a 200", "web page"],
)
def test_each_way_to_fail_under_a_200(proxy, serve, own, attempts, mode, handler, script, kind, status):
    server = own(FakeLlama(script))
    if handler:
        server.overrides[CHAT] = handler
    body = {"model": serve(server, mode=mode), "messages": [{"role": "user", "content": PROMPT}], "stream": True}
    attempt = attempts(call_id_of(proxy.http.post(CHAT, json=body)))[-1]
    assert attempt["error"] == {"kind": kind, "status": status, "fields": []}


def test_credentials_in_an_address_are_left_out(proxy, serve, own, attempts):
    server = own(FakeLlama())
    server.overrides[CHAT] = failing(403)
    model = serve(server, params={"api_base": server.api_base.replace("//", "//someone:secret@")}, backend="llama_cpp")
    [attempt] = attempts(call_id_of(proxy.ask(model)))
    assert attempt["address"] == server.api_base
    assert "secret" not in json.dumps([attempt, logged_turns(proxy, model, 1)])


def test_a_request_is_told_once_however_often_it_was_retried(proxy, serve, own, told, attempts):
    server = own(FakeLlama())
    server.refusal = lambda _: error(502, "no upstream")
    model = serve(server)
    call_id = call_id_of(proxy.ask(model, num_retries=2))
    assert [attempt["error"]["status"] for attempt in attempts(call_id)] == [502] * 3
    assert told("why", call_id).count("HTTP 502") == 1
    screen = told("top")
    assert (screen.count(call_id[:8]), screen.count(f"HTTP 502 at {server.api_base}")) == (1, 1)


def test_an_error_that_a_mend_got_past_is_no_failure(proxy, serve, own, attempts):
    server = own(FakeLlama())
    server.refusal = lambda body: error(400, "Unknown parameter: stream_options") if "stream_options" in body else None
    [attempt] = attempts(call_id_of(proxy.ask(serve(server), stream=True)))
    assert (attempt["finish_reason"], attempt["error"]) == ("stop", None)


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("top_k must be positive", ("top_k",)),
        ("`stop` takes four strings", ("stop",)),
        ("The tools must stop after a 'user' message", ()),
        (str(dict.fromkeys(["top_k", "stop", "tools", "seed"])), ()),
    ],
)
def test_only_a_field_that_the_message_is_about_is_named(message, fields):
    request = dict.fromkeys(["top_k", "stop", "tools", "seed", "user"])
    assert server_error(ErrorReply(400, message.encode(), httpx.Headers()), request).fields == fields


def failed(status):
    return record(finish_reason="error", address="http://gpu:8080/v1", error=ServerError("status", status))


def test_each_status_has_a_cure_and_the_common_ones_each_their_own():
    assert all(trouble_of(failed(status)).cure for status in range(300, 600))
    common = (400, 401, 404, 413, 429, 500, 502, 503, 504)
    assert len({trouble_of(failed(status)).cure for status in common}) == len(common)


def test_the_summary_of_a_run_has_the_last_failure():
    assert "HTTP 404 at http://gpu:8080/v1" in summary([failed(401), failed(404), record()])
