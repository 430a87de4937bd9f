"""One key's request never changes what another key's request sends."""

import json
import random

import pytest

from litellm_guards.rules.request.mends import messages
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT, error
from rig.fakes.relay import Relay
from rig.turns import ask


def said(*roles):
    return [{"role": role, "content": f"{role} {at}"} for at, role in enumerate(roles)]


def called(*ids, arguments="{}"):
    calls = [{"id": each, "type": "function", "function": {"name": "ls", "arguments": arguments}} for each in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(call_id, content="a.txt"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def with_part(part):
    return [{"role": "user", "content": [{"type": "text", "text": "Look"}, part]}]


def tool(schema):
    parameters = {"type": "object", "properties": {"path": schema}}
    return [{"type": "function", "function": {"name": "ls", "parameters": parameters}}]


USER = said("user")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
ALTERNATE = "Conversation roles must alternate"
QUOTED_TOKEN = [*USER, {"role": "assistant", "content": "<|channel|>final<|message|>"}, *USER]
# The mend, a refusal that names it, and a request that it changes.
MENDED = [
    ("system_message", "System message must be at the beginning", {"prompt": said("user", "system")}),
    ("developer_role", "Unexpected message role", {"prompt": USER, "extra_body": {"messages": said("developer")}}),
    ("system_role", "System role not supported", {"prompt": said("system", "user")}),
    ("lone_call", "Not the same number of function calls and responses", {"prompt": [*USER, called("a"), *USER]}),
    ("same_role", ALTERNATE, {"prompt": said("user", "user")}),
    ("user_after_result", ALTERNATE, {"prompt": [*USER, called("a"), result("a"), *USER]}),
    ("assistant_first", "It must start with a user", {"prompt": said("assistant", "user")}),
    (
        "empty_answer",
        "Assistant message must have a string",
        {"prompt": [*USER, {"role": "assistant", "content": ""}, *USER]},
    ),
    ("call_ids", "Tool call IDs should have length 9", {"prompt": [*USER, called("a"), result("a")]}),
    ("no_user", "No user query found", {"prompt": said("system")}),
    (
        "last_answers",
        "2 or more assistant messages at the end",
        {"prompt": said("user", "assistant", "assistant"), "stream": True},
    ),
    ("no_content", "All messages must contain 'content'", {"prompt": [*USER, called("a"), result("a", None)]}),
    ("lone_result", "No previous assistant message with a tool call", {"prompt": [*USER, result("a")]}),
    (
        "several_calls",
        "It only supports single tool-calls",
        {"prompt": [*USER, called("a", "b"), result("a"), result("b")]},
    ),
    ("arguments", "Invalid tool call arguments", {"prompt": [*USER, called("a", arguments="[1]"), result("a")]}),
    ("special_token", "It has <|channel|> tags in the content field", {"prompt": QUOTED_TOKEN}),
    ("media", "image input is not supported", {"prompt": with_part(IMAGE)}),
    (
        "media",
        "unsupported content[].type",
        {"prompt": [*USER, called("a"), result("a", [{"type": "image", "data": "AAAA"}])]},
    ),
    ("broken_image", "Failed to load image", {"prompt": with_part(IMAGE)}),
    ("effort", "Unsupported reasoning_effort", {"chat_template_kwargs": {"reasoning_effort": "high"}}),
    ("schema", "Pattern must start with '^'", {"tools": tool({"type": "string", "pattern": "a"})}),
    ("limit_name", "Unknown field: max_tokens", {"limit": 500}),
    ("stream_options", "Unknown parameter: 'stream_options'", {}),
]
# Refusals that teach something other than a mend.
OTHER_LESSONS = [
    ["timings_per_token is not allowed"],
    ["reasoning_control is not allowed"],
    ["Something is wrong", "Something is wrong"],
    ["request (3000 tokens) exceeds the available context size (4096 tokens)"],
]


class Moody(FakeLlama):
    """Gives the refusals that are queued, and then takes any request."""

    def __init__(self):
        self.refusals = []
        super().__init__()

    def refusal(self, body):
        return error(400, self.refusals.pop(0)) if self.refusals else None


def sent_by(client, server, model, request):
    """The bytes of each chat request that reaches the server for this one."""
    server.received.clear()
    assert ask(client, model, **request).error is None
    return [asked.content for asked in server.received if asked.path == CHAT]


def test_the_cases_cover_each_reshaping_of_a_history():
    assert {reshape.name for reshape in messages.RESHAPES} <= {name for name, _, _ in MENDED}


@pytest.mark.parametrize(("mend", "refusal", "request_"), MENDED, ids=[case[0] for case in MENDED])
def test_a_mend_holds_for_the_key_that_needed_it_and_for_no_other(serve, own, key, mend, refusal, request_):
    server = own(Moody())
    teacher = key()
    bystander = key()
    model = serve(server)
    before = sent_by(bystander, server, model, request_)

    server.refusals = [refusal]
    assert ask(teacher, model, **request_).headers["x-guards-mends"] == mend

    assert sent_by(bystander, server, model, request_) == before
    [mended] = sent_by(teacher, server, model, request_)
    assert [mended] != before


def test_whatever_one_key_is_refused_for_the_requests_of_another_stay_the_same(serve, own, key):
    server = own(Moody())
    noisy = key()
    bystander = key()
    model = serve(server)
    chance = random.Random(26)
    requests = [{"stream": chance.random() < 0.5} | request for _, _, request in MENDED]
    before = [sent_by(bystander, server, model, request) for request in requests]

    noise = [([refusal], request) for _, refusal, request in MENDED] + [(refusals, {}) for refusals in OTHER_LESSONS]
    chance.shuffle(noise)
    for refusals, request in noise:
        server.refusals = list(refusals)
        ask(noisy, model, **request)
        server.refusals = []
        at = chance.randrange(len(requests))
        assert sent_by(bystander, server, model, requests[at]) == before[at]

    assert [sent_by(bystander, server, model, request) for request in requests] == before
    assert sent_by(noisy, server, model, requests[0]) != before[0]


def test_a_window_that_only_a_refusal_names_holds_for_that_key(serve, own, key):
    server = own(Moody())
    teacher = key()
    bystander = key()
    model = serve(server)
    server.refusals = ["request (30 tokens) exceeds the available context size (4096 tokens)"]
    ask(teacher, model, limit=5000)
    for client, window in [(teacher, 4096), (bystander, server.window)]:
        assert ask(client, model).header("context-window") == window
        rows = client.get("/guards/windows").json()["windows"]
        assert [row["window"] for row in rows if row["model"] == model] == [window]


def test_words_that_the_real_server_only_quotes_teach_nobody(serve, own, key, thinker):
    relay = own(Relay(thinker.url))
    careless = key()
    bystander = key()
    model = serve(relay)
    broken = tool({"type": "dict", "description": "System role not supported"})
    assert ask(careless, model, said("system", "user"), tools=broken).headers["x-guards-mends"] == "schema"
    for client in (careless, bystander):
        [sent] = sent_by(client, relay, model, {"prompt": said("system", "user")})
        assert json.loads(sent)["messages"] == said("system", "user")


def test_a_refusal_that_passes_by_itself_teaches_nobody(serve, own, key, stream):
    server = own(Moody())
    unlucky = key()
    model = serve(server)
    [healthy] = sent_by(unlucky, server, model, {"stream": stream})
    server.refusals = ["Something is wrong"]
    assert sent_by(unlucky, server, model, {"stream": stream}) == [healthy, healthy]
    assert sent_by(unlucky, server, model, {"stream": stream}) == [healthy]


def test_a_replica_that_hangs_up_on_one_key_still_serves_the_others(serve, own, key):
    async def hang_up(request):
        request.transport.close()
        return error(500, "unheard")

    first = own(FakeLlama())
    second = own(FakeLlama())
    unlucky = key()
    bystander = key()
    model = serve(first, params={"weight": 1})
    serve(second, name=model, params={"weight": 0})
    first.overrides[CHAT] = hang_up
    assert ask(unlucky, model).error
    first.overrides.clear()
    assert ask(bystander, model).error is None
    assert (len(first.chats), len(second.chats)) == (2, 0)
