import pytest

from litellm_guards.servers.server import NoAnswer, models_in, names_of


def test_an_ollama_with_no_model_has_an_empty_list():
    assert models_in({"object": "list", "data": None}) == []


@pytest.mark.parametrize("reply", [{}, {"data": "none"}, {"models": []}])
def test_a_reply_with_no_list_is_no_answer(reply):
    with pytest.raises(NoAnswer):
        models_in(reply)


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        ({"id": "qwen", "aliases": ["coder"]}, ["qwen", "coder"]),
        ({"id": "qwen", "meta": {"llamaswap": {"aliases": ["coder"]}}}, ["qwen", "coder"]),
        ({"id": "qwen", "aliases": "coder", "meta": 7}, ["qwen"]),
    ],
)
def test_a_model_answers_to_its_id_and_its_aliases(entry, names):
    assert names_of(entry) == names
