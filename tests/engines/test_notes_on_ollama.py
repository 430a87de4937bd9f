"""Where a note goes on a real Ollama, which renders a prompt with its own code."""

import pytest

from litellm_guards.rules.checks import demand
from rig import families
from rig.dialogue import filler
from rig.fakes.relay import Relay
from rig.ollama import GO_TEMPLATE, QWEN


@pytest.mark.parametrize(
    ("name", "modelfile", "role"), [("drops-thoughts", QWEN, "tool"), ("keeps-them", {"template": GO_TEMPLATE}, "user")]
)
def test_a_note_goes_into_the_last_result_only_where_the_template_needs_that(
    proxy, serve, own, ollama, name, modelfile, role
):
    ollama.create(name, families.model("qwen3.5", "brief"), **modelfile)
    relay = own(Relay(ollama.url))
    *steps, result = families.IN_A_TOOL_LOOP
    model = serve(relay, params={"model": f"openai/{name}"})
    proxy.ask(model, [*steps, result | {"content": filler(200)}], tools=True, tool_choice="required")
    retry = [asked.body for asked in relay.received if asked.path == "/api/chat"][-1]
    last = retry["messages"][-1]
    assert (last["role"], demand.NOTE.format(tool="remove") in last["content"]) == (role, True)
    # Had Ollama refused the schema, a request without it would have come last.
    assert retry["format"]["properties"]["name"] == {"const": "remove"}
