"""A team's gateway: one proxy with keys, teams, aliases and tags, which stands in for the shared one in this folder."""

import json

import pytest

from rig.proxy import Proxy, config


@pytest.fixture(scope="session")
def proxy():
    with Proxy() as proxy:
        settings = config(
            spy=True,
            callback_settings={"guards": {"max_output_tokens": 9000, "turn_log": str(proxy.folder / "turns.jsonl")}},
            general_settings={"custom_auth": "rig.spy.limited_keys"},
            litellm_settings={"model_alias_map": {"everyones-alias": "aliased"}},
            router_settings={
                "enable_tag_filtering": True,
                "model_group_alias": {
                    "group-alias": "aliased",
                    "mixed-alias": "mixed",
                    "hidden-alias": {"model": "aliased", "hidden": True},
                },
                "fallbacks": [{"fails": ["spare"]}],
            },
        )
        env = {"GUARDS_MAX_OUTPUT_TOKENS": "1", "GUARDS_MAX_THINKING_TOKENS": "7000"}
        yield proxy.start(settings, env=env)
        assert proxy.lines("a fault in the guard") == proxy.lines("guards: could not") == []
        assert proxy.lines("NOT guarded") == proxy.lines("was never") == proxy.lines("Unclosed") == []
        used_by_the_spy = {"delete_deployment", "upsert_deployment"}
        assert set(proxy.http.get("/spy/deprecated").json()) <= used_by_the_spy


@pytest.fixture
def turns(proxy):
    """The lines that the turn log has for a model."""

    def turns(model):
        lines = map(json.loads, (proxy.folder / "turns.jsonl").read_text().splitlines())
        return [line for line in lines if line["model"] == model]

    return turns
