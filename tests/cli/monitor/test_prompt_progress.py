"""While a server reads a prompt, `top` shows how far it has got."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT, error, event, event_stream
from rig.fakes.relay import Relay
from rig.fakes.script import Finish, Raw, say
from rig.process import wait_for


def pausing_in_the_prompt(url, go_on):
    """Relays a real server's stream, and holds it after the first chunk that tells of a prompt partly read."""

    async def relay(request):
        async with aiohttp.request("POST", url + CHAT, json=await request.json()) as reply:
            response = await event_stream(request)
            async for line in reply.content:
                await response.write(line)
                progress = json.loads(line[6:]).get("prompt_progress") if line.startswith(b"data: {") else None
                if progress and progress["cache"] < progress["processed"] < progress["total"]:
                    await response.write(b"\n")
                    await asyncio.to_thread(go_on.wait, 60)
        return response

    return relay


def test_top_shows_a_real_servers_progress_and_the_client_gets_none(command, proxy, serve, thinker, own, api):
    def running():
        turns = command("top", "--url", proxy.url, "--json").data["turns"]
        return [turn for turn in turns if turn["model"] == model and turn["prompt_progress"]]

    go_on = threading.Event()
    relay = own(Relay(thinker.url))
    relay.overrides[CHAT] = pausing_in_the_prompt(thinker.url, go_on)
    model = serve(relay)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(proxy.ask, model, model + " the" * 3000, api=api, stream=True)
        try:
            wait_for(running)
            [turn] = running()
            assert turn["phase"] == "waiting"
            assert turn["prompt_tokens"] > 3000
            assert 0 < turn["prompt_progress"] < 1
            assert f"reading {int(100 * turn['prompt_progress'])}%" in command("top", "--url", proxy.url).stdout
        finally:
            go_on.set()
    reply = asked.result()
    assert (reply.finishes, reply.prompt_tokens) == (["stop"], turn["prompt_tokens"])
    assert "prompt_progress" not in str(reply.events)
    assert running() == []


def progress_chunk(progress, **delta):
    choice = {"index": 0, "delta": {"role": "assistant", "content": None} | delta, "finish_reason": None}
    return Raw(event({"id": "1", "choices": [choice], "prompt_progress": progress}))


@pytest.mark.parametrize(
    "progress", [None, "half", {"total": 0, "processed": 0}, {"total": 9, "processed": -1}], ids=str
)
def test_progress_that_makes_no_sense_is_ignored_and_text_beside_it_is_kept(proxy, serve, own, stream, progress):
    script = [progress_chunk(progress), progress_chunk(progress, content="It"), *say(" is done."), Finish()]
    reply = proxy.ask(serve(own(FakeLlama(script))), stream=stream)
    assert reply.text == "It is done."
    assert "prompt_progress" not in str(reply.events)


@pytest.mark.parametrize("message", ["Unknown field: return_progress", "Extra inputs are not permitted"])
def test_a_server_that_refuses_the_field_still_answers(proxy, serve, own, message):
    server = own(FakeLlama())
    server.refusal = lambda body: error(400, message) if "return_progress" in body else None
    assert proxy.ask(serve(server), stream=True).text == "It is done."
    assert ["return_progress" in body for body in (server.chats[0], server.chats[-1])] == [True, False]


def test_an_error_after_progress_is_still_a_status_that_litellm_can_retry(proxy, serve, own):
    script = [progress_chunk({"total": 9, "processed": 3}), Raw(event({"error": {"message": "gone", "code": 503}}))]
    assert proxy.ask(serve(own(FakeLlama(script))), stream=True).status == 503


@pytest.mark.parametrize(("timeout", "is_asked"), [({"stream_timeout": 60}, False), ({"timeout": 600}, True)], ids=str)
def test_it_is_not_asked_for_where_it_would_put_off_a_short_timeout(proxy, serve, own, timeout, is_asked):
    server = own(FakeLlama())
    proxy.ask(serve(server, params=timeout), stream=True)
    assert ["return_progress" in body for body in server.chats] == [is_asked]


def test_observe_mode_does_not_ask_for_it(proxy, serve, own):
    server = own(FakeLlama())
    proxy.ask(serve(server, mode="observe"), stream=True)
    assert ["return_progress" in body for body in server.chats] == [False]
