"""What the guard relies on in LiteLLM: the versions that are tested, and private names in one folder."""

import ast
import runpy

from rig import ROOT

PACKAGE = ROOT / "litellm_guards"
INTERNALS = PACKAGE / "proxy/internals"
# LiteLLM documents these, as fields of a config or of a request, or they are plain words.
DOCUMENTED = {"litellm_params", "model_info", "deployment_id", "max_retries", "api_base", "user_api_key_dict"}


def test_the_versions_that_work_are_those_that_are_tested():
    versions = runpy.run_path(PACKAGE / "proxy/compatibility.py")
    assert f"litellm=={versions['OLDEST_LITELLM']}" in (ROOT / "constraints.txt").read_text()
    assert f"litellm[proxy]=={versions['NEWEST_LITELLM']}" in (ROOT / "tests/newest.txt").read_text()


def keys_in(path):
    """The strings in a file's code that are spelt like a name of several words."""
    nodes = ast.walk(ast.parse(path.read_text()))
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return {string for string in strings if string.isidentifier() and "_" in string}


def test_the_private_keys_of_a_call_are_read_only_in_internals():
    private = keys_in(INTERNALS / "call_data.py") - DOCUMENTED
    assert "litellm_logging_obj" in private
    for path in (PACKAGE / "proxy").rglob("*.py"):
        if not path.is_relative_to(INTERNALS):
            assert (path.name, keys_in(path) & private) == (path.name, set())
