import os
import signal

import httpx
import psutil

from rig.fakes.engines import FakeLlama
from rig.fakes.script import Finish, Pause, muse, say
from rig.process import wait_for
from rig.proxy import Proxy, config, deployment
from rig.turns import PATHS, ask, request_body


def test_each_worker_lists_the_turns_of_all_and_a_killed_workers_running_turn_goes(own):
    def script(body):
        seconds = 200 if "Slow" in str(body) else 0
        return [*muse(3), Pause(seconds), *say("Done."), Finish()]

    server = own(FakeLlama(script))
    proxy = own(Proxy()).start(config(deployment("qwen", server.api_base)), "--num_workers=2")
    wait_for(lambda: len(proxy.lines("guarding qwen")) == len(proxy.lines("Application startup complete")) == 2, 240)
    workers = [child for child in psutil.Process(proxy.pid).children() if "spawn_main" in str(child.cmdline())]

    def connected_to(worker):
        """The other is stopped meanwhile, so that it can't take the connection."""
        [other] = set(workers) - {worker}
        other.suspend()
        http = own(httpx.Client(base_url=proxy.url, headers=proxy.http.headers, timeout=60, trust_env=False))
        try:
            http.get("/health/liveliness")
        finally:
            other.resume()
        return http

    def phases(http):
        return [turn["phase"] for turn in http.get("/guards/turns").json()["turns"]]

    doomed = connected_to(workers[0])
    assert ask(doomed, "qwen").text == "Done."
    own(doomed.stream("POST", PATHS["chat"], json=request_body("qwen", "Slow", "chat", True, None, False)))
    survivor = connected_to(workers[1])
    assert ask(survivor, "qwen").text == "Done."
    wait_for(lambda: phases(survivor) == ["ended", "ended", "thinking"])
    os.kill(workers[0].pid, signal.SIGKILL)
    wait_for(lambda: phases(survivor) == ["ended", "ended"])

    [folder] = proxy.folder.glob("litellm-guards-workers-*")
    assert folder.stat().st_mode & 0o777 == 0o700
    assert not httpx.get(f"{proxy.url}/guards/turns", trust_env=False, timeout=60).is_success
