"""llama-swap passes a peer's requests on to another host, which may be a cloud."""

import pytest
import yaml
from aiohttp import web
from typer.testing import CliRunner

from litellm_guards.cli import app
from rig.fakes.generic import FakeServer

LISTING = {
    "qwen": {"type": "model", "aliases": ["coder"]},
    "cloud/big": {"type": "peer", "peerID": "cloud"},
    "cloud/qwen": {"type": "peer", "peerID": "cloud"},
    "older": {"peerID": "cloud"},
    "any": {"type": "selector", "targets": ["qwen", "big"]},
    "ours": {"type": "selector", "targets": ["coder"]},
}


@pytest.fixture
def swap(own):
    async def models(_):
        entries = [
            {"id": name, "owned_by": "llama-swap", "meta": {"llamaswap": about}} for name, about in LISTING.items()
        ]
        return web.json_response({"data": entries})

    async def running(_):
        return web.json_response({"running": []})

    server = own(FakeServer())
    server.overrides = {"/v1/models": models, "/running": running}
    return server


@pytest.mark.parametrize(
    ("name", "is_hosted"),
    [("cloud/big", True), ("big", True), ("older", True), ("any", True), ("qwen", False), ("ours", False)],
)
def test_a_request_for_a_peers_model_is_left_as_it_is(proxy, serve, swap, name, is_hosted):
    reply = proxy.ask(serve(swap, params={"model": f"openai/{name}"}))
    assert reply.text == "It is done."
    assert ("stream_options" not in swap.chats[0]) == is_hosted
    assert ("x-guards-max-output-tokens" not in reply.headers) == is_hosted


def test_init_leaves_them_out(swap, tmp_path):
    CliRunner().invoke(app, ["init", swap.url, "--output", str(tmp_path / "config.yaml")], catch_exceptions=False)
    entries = yaml.safe_load((tmp_path / "config.yaml").read_text())["model_list"]
    assert [entry["model_name"] for entry in entries] == ["qwen", "ours"]
