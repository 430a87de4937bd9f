"""A turn holds its whole prompt, so none may outlive its request, however it ends."""

from contextlib import suppress
from itertools import product

import pytest

from rig.fakes.engines import FakeLlama
from rig.fakes.host import error
from rig.fakes.script import Drop, Finish, Pause, say
from rig.process import wait_for
from rig.proxy import Proxy, config, deployment
from rig.turns import PATHS, request_body

LATEST = 3  # LiteLLM's background tasks keep the request that started them, and the last one that they logged
SCRIPTS = {"healthy": [*say("Done."), Finish()], "broken": [*say("It is"), Drop()], "left": [*say("It is"), Pause(60)]}


@pytest.fixture(scope="module")
def proxy():
    with Proxy() as proxy:
        yield proxy.start(config(spy=True))


@pytest.mark.parametrize("mode", ["enforce", "observe"])
@pytest.mark.parametrize("prefix", ["hosted_vllm", "openai"])
def test_no_ending_keeps_a_turn(proxy, own, prefix, mode):
    def attempts():
        return proxy.http.get("/spy/objects").json()["attempts"]

    server = own(FakeLlama())
    by_chat = {"use_chat_completions_api": True}
    model = proxy.add(deployment(f"{prefix}-{mode}", server.api_base, prefix, by_chat, guards={"mode": mode}))
    before = attempts()
    for ending, api, _ in product(["refused", "broken", "left", "healthy"], PATHS, range(2)):
        server.script = SCRIPTS.get(ending, [])
        server.refusal = lambda _, ending=ending: error(500, "failed on cue") if ending == "refused" else None
        for stream in [True] if ending == "left" else [True, False]:
            body = request_body(model, "Hello", api, stream, None, False)
            with proxy.http.stream("POST", PATHS[api], json=body) as response:
                assert next(response.iter_raw()) if ending == "left" else response.read()
                assert response.is_success or ending in ("refused", "broken")
    with suppress(TimeoutError):
        wait_for(lambda: attempts() <= before + LATEST, 5)
    assert attempts() <= before + LATEST
    assert proxy.lines("a finalizer set") == []  # which can crash Python 3.11
