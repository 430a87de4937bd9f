"""The versions of LiteLLM that an error names as working are those that the tests run on."""

import runpy

from rig import ROOT


def test_the_versions_that_work_are_those_that_are_tested():
    versions = runpy.run_path(ROOT / "litellm_guards/proxy/compatibility.py")
    assert f"litellm=={versions['OLDEST_LITELLM']}" in (ROOT / "constraints.txt").read_text()
    assert f"litellm[proxy]=={versions['NEWEST_LITELLM']}" in (ROOT / "tests/newest.txt").read_text()
