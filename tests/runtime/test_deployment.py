from unittest.mock import Mock

import httpx

from litellm_guards.runtime.deployments.deployment import Deployment
from litellm_guards.servers.server import Server
from litellm_guards.settings import Settings


async def test_what_was_learned_is_forgotten_for_other_models_but_not_for_another_order():
    names = ["a", "b"]

    def listing(_):
        return httpx.Response(200, json={"data": [{"id": name} for name in names]})

    pool = httpx.AsyncClient(transport=httpx.MockTransport(listing))
    server = Server.at("http://127.0.0.1/v1", "a", None, {}, lambda: pool)
    deployment = Deployment("id", "a", server, Settings(), Mock())
    await deployment.watcher.read_now()
    lessons = deployment.lessons("key")

    names.reverse()
    await deployment.watcher.read_now()
    assert deployment.lessons("key") is lessons

    names.pop()
    await deployment.watcher.read_now()
    assert deployment.lessons("key") is not lessons
