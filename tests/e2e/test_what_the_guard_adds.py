"""What the guard adds to a request is never why it fails."""

import pytest

from rig.fakes.engines import FakeLlama
from rig.fakes.generic import FakeServer
from rig.fakes.host import error
from rig.fakes.script import Finish, muse, say

STANDARD = {"model", "messages", "stream", "stream_options", "max_completion_tokens"}


def strict(kind, says_which):
    class Strict(kind):
        def refusal(self, body):
            unknown = sorted(body.keys() - STANDARD)
            if not unknown:
                return None
            named = ", ".join(unknown) if says_which else ""
            return error(400, f"Extra inputs are not permitted: {named}")

    return Strict


@pytest.mark.parametrize("kind", [FakeServer, FakeLlama])
@pytest.mark.parametrize("says_which", [True, False])
def test_a_server_that_refuses_our_fields_gets_the_request_without_them(proxy, serve, own, stream, kind, says_which):
    server = own(strict(kind, says_which)([*muse(3), *say("a b c d e f"), Finish()]))
    model = serve(server, max_output_tokens=6)
    for _ in range(2):
        server.received.clear()
        reply = proxy.ask(model, stream=stream, max_completion_tokens=100)
        assert (reply.status, reply.text, server.chats[-1]["max_completion_tokens"]) == (200, "a b c", 6)
    assert len(server.chats) == 1


def test_the_limit_goes_under_the_one_name_that_the_server_takes(proxy, serve, own, api):
    server = own(strict(FakeServer, True)([*say("a b c d e f"), Finish()]))
    assert proxy.ask(serve(server), api=api, limit=3).text == "a b c"
    assert server.chats[-1]["max_completion_tokens"] == 3


def test_a_limit_that_cannot_be_sent_is_enforced_on_the_stream(proxy, serve, own, stream):
    server = own(strict(FakeServer, False)([*say("a b c d e f"), Finish()]))
    reply = proxy.ask(serve(server, max_output_tokens=3), stream=stream)
    assert (reply.text, reply.finishes) == ("a b c", ["length"])


def test_a_request_that_is_refused_either_way_gets_its_error_and_changes_nothing(proxy, serve, own):
    class Picky(FakeServer):
        def refusal(self, body):
            return error(400, "no such seed") if "seed" in body else None

    server = own(Picky())
    model = serve(server)
    assert "no such seed" in proxy.ask(model, seed=1).error["message"]
    assert (proxy.ask(model).status, server.chats[-1]["max_tokens"]) == (200, 32000)


def test_a_server_with_a_low_default_limit_gets_ours(proxy, serve, own, stream):
    class Terse(FakeServer):
        def limit(self, body):
            return super().limit(body) or 512

    reply = proxy.ask(serve(own(Terse([*muse(600), *say("Yes."), Finish()]))), stream=stream)
    assert (reply.text, reply.finishes) == ("Yes.", ["stop"])
