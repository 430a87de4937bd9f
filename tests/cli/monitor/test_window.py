import pytest

from rig.process import free_port
from rig.proxy import MASTER_KEY


@pytest.mark.parametrize(("key", "where"), [("", "LITELLM_MASTER_KEY"), ("sk-wrong", "--key")])
def test_a_refusal_says_which_key_it_takes(command, proxy, key, where):
    result = command("window", "--url", proxy.url, "--key", key)
    assert result.exit_code == 1
    assert where in result.stderr
    assert "admin" in result.stderr


def test_a_proxy_without_the_guard_is_named_as_that(command, bare):
    result = command("window", "--url", bare.api_base, "--json", LITELLM_MASTER_KEY=MASTER_KEY)
    assert "has not loaded the guard's callback" in result.data["error"]


def test_an_address_with_no_proxy_is_named(command):
    address = f"127.0.0.1:{free_port()}"
    assert f"can't reach a proxy at {address}" in command("window", "--url", address).stderr
