import gc
import itertools
import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

from rig import scripted
from rig.llama import LlamaServer
from rig.logs import left_behind
from rig.proxy import Proxy, config, deployment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=120)
settings.load_profile("seeded")

# A job in the background or under nohup ignores these, and the commands that tests signal would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing LiteLLM downloads a price list

_names = (f"m{number:04}" for number in itertools.count())


def pytest_collection_finish():
    gc.freeze()  # the fake servers run in this process, and a long collection would look like a stall


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("GUARDS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def own():
    """Keeps a server or a proxy until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


def _llama(model, window=40192):
    with LlamaServer() as server:
        yield server.start(scripted.model(model), window)


@pytest.fixture(scope="session")
def ruminator():
    yield from _llama("ruminator")


@pytest.fixture(scope="session")
def thinker():
    yield from _llama("thinker")


@pytest.fixture(scope="session")
def caller():
    yield from _llama("caller")


@pytest.fixture(scope="session")
def small():
    yield from _llama("thinker", 2048)


@pytest.fixture(scope="session")
def proxy():
    with Proxy() as proxy:
        proxy.start(config(spy=True), env={"GUARDS_TURN_LOG": str(proxy.folder / "turns.jsonl")})
        yield proxy.without_long_pauses()
        assert proxy.process.poll() is None, f"the proxy died:\n{proxy.log[-4000:]}"
        assert proxy.lines("a finalizer set") == []
        assert proxy.lines("a fault in the guard") == proxy.lines("guards: could not") == []
        assert proxy.lines("NOT guarded") == proxy.lines("Unclosed") == left_behind(proxy.log) == []


@pytest.fixture(scope="session")
def bare():
    with Proxy() as proxy:
        yield proxy.start(config(guarded=False, spy=True)).without_long_pauses()


@pytest.fixture
def serve(proxy):
    """Puts a server behind the shared proxy, under a name of its own and with these settings, until the test ends."""
    served = []

    def serve(server, prefix="hosted_vllm", *, name=None, params=None, info=None, **guards):
        model_info = dict(info or {})
        if guards:
            model_info.setdefault("guards", guards)
        name = name or next(_names)
        proxy.add(deployment(name, server.api_base, prefix, params, **model_info))
        served.append(name)
        return name

    yield serve
    for model in served:
        proxy.remove(model)


@pytest.fixture
def serve_both(serve, bare):
    """The same, and behind the proxy that has no guard too."""

    def serve_both(server, prefix="hosted_vllm", params=None, **guards):
        name = serve(server, prefix, params=params, **guards)
        return bare.add(deployment(name, server.api_base, prefix, params))

    return serve_both


@pytest.fixture
def key(proxy, own):
    """Makes a virtual key with these fields of LiteLLM's, and returns a client that sends it."""

    def key(**fields):
        return own(proxy.client_with_key(**fields))

    return key


@pytest.fixture(params=["chat", "messages", "responses"])
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture(params=["openai", "hosted_vllm"])
def prefix(request):
    return request.param
