from types import SimpleNamespace

import httpx

from litellm_guards.runtime.deployments import watcher
from litellm_guards.servers.server import Server
from litellm_guards.settings import Settings


async def test_the_rest_after_a_failed_probe_doubles_up_to_a_minute(monkeypatch):
    now = 0
    probes = []

    def refuse(_):
        probes.append(now)
        return httpx.Response(401)

    pool = httpx.AsyncClient(transport=httpx.MockTransport(refuse))
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: now))
    server = Server.at("http://127.0.0.1/v1", "m", None, {}, lambda: pool)
    watching = watcher.Watcher(server, Settings(), None, opted_in=True, on_probe=lambda _: None)
    while now < 200:
        await watching.read_if_due()
        now += 1
    assert probes == [0, 5, 15, 35, 75, 135, 195]


async def test_a_header_that_is_not_ascii_is_sent_with_a_probe():
    def echo(request):
        return httpx.Response(200, json={"data": [{"id": request.headers["x-team"]}]})

    pool = httpx.AsyncClient(transport=httpx.MockTransport(echo))
    server = Server.at("http://127.0.0.1/v1", "m", None, {"x-team": "Zürich"}, lambda: pool)
    assert await server.models() == [{"id": "Zürich"}]
