"""Each panel's query on a real Prometheus that scrapes a real proxy by our config, against known traffic."""

import json
import os
import re
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle

import httpx
import pytest

from rig import ROOT, scripted
from rig.fakes.engines import FakeLlama
from rig.fakes.generic import FakeServer
from rig.fakes.host import error
from rig.fakes.script import Finish, Pause, muse, say
from rig.llama import LlamaServer
from rig.process import free_port, wait_for
from rig.prometheus import Prometheus
from rig.proxy import MASTER_KEY, Proxy, config, deployment
from rig.turns import ask

DASHBOARD = json.loads((ROOT / "docker/grafana/dashboards/litellm-guards.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
BAR_SECONDS = 3


class Fussy(FakeServer):
    """Takes no system message, and is overloaded at every other request that it would take."""

    is_overloaded = False

    def refusal(self, body):
        if body["messages"][0]["role"] == "system":
            return error(400, "System role not supported")
        self.is_overloaded = not self.is_overloaded
        return error(429, "too many requests") if self.is_overloaded else None


def eventually(condition, seconds):
    wait_for(lambda: condition() or time.sleep(0.5), seconds)  # Prometheus learns something new once a second


def start_prometheus(own, folder, port):
    """With our config and rules, and a second for each of their waits."""
    shutil.copytree(ROOT / "docker/prometheus", folder)
    (folder / "key").write_text(MASTER_KEY)
    for path in folder.glob("*.yml"):
        text = path.read_text().replace("proxy:4000", f"127.0.0.1:{port}").replace("/run/secrets/proxy_key", "key")
        path.write_text(re.sub(r"(_interval|for): \w+", r"\1: 1s", text))
    return own(Prometheus()).start(folder / "prometheus.yml")


def shown(prometheus, title, model=".*"):
    """A panel's values by their legend, with Grafana's variables filled in."""
    found = {}
    for target in PANELS[title]["targets"]:
        step = None if target["instant"] else BAR_SECONDS
        query = target["expr"].replace("$model", model).replace("$mode", "enforce").replace("15s", "1s")
        query = query.replace("$__range", "1h").replace("$__interval", f"{step or 1}s")
        for labels, values in prometheus.query(query, step):
            found[target["legendFormat"].replace("{{", "{").replace("}}", "}").format(**labels)] = values
    return found


def send_13_turns(proxy, topic):
    """Return the prompt tokens of the conversation with `chat`, and how many of them were cached."""

    def turn(*what, **how):  # on a connection of its own, so that any worker may take it
        with httpx.Client(base_url=proxy.url, headers=proxy.http.headers, timeout=180, trust_env=False) as http:
            return ask(http, *what, **how)

    def system(text):
        return {"role": "system", "content": text}

    for api in ("chat", "messages", "responses"):
        assert turn("endless", api=api, stream=True).text == scripted.ANSWER_TEXT
    assert turn("endless", guards={"on_thinking_cut": "stop"}).finishes == ["length"]
    assert turn("local/two-causes").text == "Done."
    assert turn("fussy", [system("Be brief."), {"role": "user", "content": "Hello"}]).status == 200
    assert turn("gone").status >= 500
    assert turn("brief", limit=3).finishes == ["length"]
    assert turn("brief", " the" * 3000, stream=True, tools=True, limit=1).text == scripted.ANSWER_TEXT
    assert turn("brief", " the" * 50000).status == 400

    history = [{"role": "user", "content": f"{topic}:" + " the" * 3000}]
    usage = Counter()
    for clock in ("10:00", "10:00", "10:01"):
        reply = proxy.ask("chat", [system(f"It is {clock}."), *history])
        history += [{"role": "assistant", "content": reply.text}, {"role": "user", "content": "Go on."}]
        usage.update(
            prompt=reply.prompt_tokens, cached=reply.events[0]["usage"]["prompt_tokens_details"]["cached_tokens"]
        )
    return usage


def totals(rounds):
    """What the panels that count must show, after so many times those 13 turns."""
    counts = {
        "Turns": {"": 13},
        "Turns by ending": {"healthy": 5, "saved": 4, "stopped": 1, "client_limit": 1, "overflow": 1, "failed": 1},
        "Cuts and rescues": {
            "thinking_budget: answered": 4,
            "empty: answered": 1,
            "thinking_budget: stopped": 1,
            "client_limit: stopped": 1,
        },
        "Clients out of step": {"brief: overflows": 1, "brief: starved limits": 1},
        "Mends": {"system_role": 2},
    }
    shares = {"Saved": 4, "Not saved": 2, "Failed": 1, "Refused for room": 1}
    return {
        **{title: {name: rounds * count for name, count in one.items()} for title, one in counts.items()},
        **{title: {"": pytest.approx(turns / 13)} for title, turns in shares.items()},
    }


def test_the_panels_are_exact_across_restarts_and_an_idle_server_that_dies_is_an_alert(
    own, ruminator, thinker, tmp_path
):
    replies = cycle([[Finish()], [*muse(100), Finish()], [*say("Done."), Finish()]])
    chat, idle = (own(LlamaServer()).start(scripted.model("thinker"), 8192, "-np", "1") for _ in range(2))
    budget = {"max_thinking_tokens": 20}
    retry = {"num_retries": 1}
    settings = config(
        deployment("endless", ruminator.api_base, guards=budget),
        deployment("brief", thinker.api_base),
        deployment("chat", chat.api_base),
        deployment("idle", idle.api_base, "openai", id="only"),
        deployment(
            "local/*",
            own(FakeLlama(lambda _: next(replies))).api_base,
            params={"model": "hosted_vllm/*"},
            guards=budget,
        ),
        deployment("fussy", own(Fussy([Pause(0.6), *say("Done."), Finish()])).api_base, params=retry),
        deployment("gone", f"http://127.0.0.1:{free_port()}/v1", params=retry),
    )
    proxy = own(Proxy())
    usage = Counter()
    checked = set()
    prometheus = start_prometheus(own, tmp_path / "config", proxy.port)

    def panel(title, model=".*"):
        checked.add(title)
        return shown(prometheus, title, model)

    def sums(title, model=".*"):
        return {legend: sum(values) for legend, values in panel(title, model).items()}

    def check(rounds):
        with suppress(TimeoutError):  # the assertions say more
            eventually(lambda: sums("Turns by ending") == totals(rounds)["Turns by ending"], 30)
        assert {title: sums(title) for title in totals(rounds)} == totals(rounds)
        assert sums("Cached", "chat") == {"": pytest.approx(usage["cached"] / usage["prompt"])}
        events = sums("Server events")
        assert (events["gone: found down"], events["chat: lost caches"]) == (2 * rounds, rounds)
        assert sums("Tokens read again", "chat") == {"chat: system": pytest.approx(3000 * rounds, rel=0.05)}

    def alerts():
        firing = prometheus.query('ALERTS{alertname="GuardsServerDown", alertstate="firing"}')
        return sorted(labels["model"] for labels, _ in firing)

    proxy.start(settings)
    eventually(lambda: sums("Turns") == {"": 0} and len(panel("Servers")) == 7, 60)
    assert (panel("Saved"), panel("Cuts and rescues")) == ({}, {})
    idle.stop()
    usage += send_13_turns(proxy, "First")
    check(1)
    assert min(panel("Wait for the first token", "fussy")["fussy p50"]) > 0.5
    thinking = panel("Thinking tokens in a turn", "endless")  # all are in the bucket from 0 to 125
    assert {name: set(values) for name, values in thinking.items()} == {"endless p50": {62.5}, "endless p90": {112.5}}
    assert set(panel("Live window", "idle")["idle only"]) == {8192}
    assert checked == set(PANELS)

    eventually(lambda: alerts() == ["gone", "idle"], 60)
    assert sorted(model for model, state in panel("Servers").items() if state == [0]) == ["gone", "idle"]
    idle.start(scripted.model("thinker"), 8192)
    eventually(lambda: alerts() == ["gone"], 60)

    # Prometheus never sees the zeros of this run, and finds each counter just where it was.
    os.kill(prometheus.pid, signal.SIGSTOP)
    proxy.start(settings, "--num_workers=2")
    eventually(lambda: len(proxy.lines("guarding idle")) == 1 + 2, 240)
    usage += send_13_turns(proxy, "Second")
    os.kill(prometheus.pid, signal.SIGCONT)
    check(2)

    proxy.stop()
    behind = own(Proxy()).start(settings, f"--prometheus_metrics_port={proxy.port}")
    eventually(
        lambda: prometheus.query(
            'litellm_guards_turns_total{model="idle"} == 0 and on () sum(litellm_guards_turns_total) == 0'
        ),
        60,
    )
    usage += send_13_turns(behind, "Third")
    check(3)
