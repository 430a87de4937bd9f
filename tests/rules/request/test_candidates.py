import pytest

from litellm_guards.rules.request.candidates import Candidate, deciding_tags, mixed_subgroups, split_by_width
from litellm_guards.rules.request.effort import asked_effort


def test_only_a_subgroup_with_mixed_windows_leaves_a_choice():
    equal = [Candidate("a", 4096, "free"), Candidate("b", 4096, "free")]
    mixed = [Candidate("c", 8192, "paid"), Candidate("d", None, "paid")]
    assert mixed_subgroups(equal + mixed) == [mixed]
    assert split_by_width(mixed) == ([mixed[0]], [mixed[1]])


@pytest.mark.parametrize(
    ("asked", "deciding"),
    [
        ([], {"default"}),
        (["for-the-spend-log"], {"default"}),
        (["paid"], {"paid"}),
        (["route:paid"], {"paid"}),
        (["!paid"], {"paid", "default"}),
    ],
)
def test_the_tags_that_decide(asked, deciding):
    assert deciding_tags(asked, {"free", "paid", "default"}) == deciding


@pytest.mark.parametrize(
    ("body", "effort"),
    [
        ({"reasoning_effort": " Low "}, "low"),
        ({"reasoning_effort": {"effort": "low", "summary": "auto"}}, "low"),
        ({"reasoning": {"summary": "auto"}, "extra_body": {"reasoning": {"effort": "high"}}}, "high"),
        ({"reasoning_effort": 3, "reasoning": {"effort": ["low"]}, "output_config": None, "extra_body": 1}, None),
    ],
)
def test_an_effort_as_clients_send_it(body, effort):
    assert asked_effort(body) == effort
