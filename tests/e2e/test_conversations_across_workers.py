"""A conversation is followed whichever worker takes its turn, and nothing of it is left when the proxy ends."""

import httpx
import psutil

from rig.dialogue import Dialogue, toolbox
from rig.fakes.engines import FakeLlama
from rig.process import wait_for
from rig.proxy import Proxy, config, deployment


def test_a_conversation_keeps_its_replica_and_its_order_of_tools_on_another_worker(own):
    replicas = [own(FakeLlama()), own(FakeLlama())]
    proxy = own(Proxy())
    proxy.start(config(*(deployment("qwen", server.api_base) for server in replicas)), "--num_workers=2")
    wait_for(lambda: len(proxy.lines("guarding qwen")) == 4 and len(proxy.lines("startup complete")) == 2, 240)
    workers = [child for child in psutil.Process(proxy.pid).children() if "spawn_main" in str(child.cmdline())]
    assert len(workers) == 2
    headers = {**proxy.http.headers, "connection": "close"}
    http = own(httpx.Client(base_url=proxy.url, headers=headers, timeout=60, trust_env=False))
    dialogues = [Dialogue(http, "qwen", tools=toolbox(3)) for _ in range(10)]
    for paused in workers:  # so that the other takes each turn
        paused.suspend()
        for dialogue in dialogues:
            assert dialogue.say().status == 200
            dialogue.tools.reverse()
        paused.resume()
    for dialogue in dialogues:
        turns = [[chat for chat in server.chats if chat["messages"][1] == dialogue.history[0]] for server in replicas]
        assert sorted(map(len, turns)) == [0, 2]
        first, second = max(turns, key=len)
        assert first["tools"] == second["tools"]

    assert list(proxy.folder.glob("litellm-guards-*"))
    proxy.process.terminate()
    proxy.process.wait(120)
    assert list(proxy.folder.glob("litellm-guards-*")) == []
