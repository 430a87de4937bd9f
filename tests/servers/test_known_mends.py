from dataclasses import dataclass

from litellm_guards.runtime.deployments import lessons


@dataclass(frozen=True)
class Named:
    name: str


def test_a_mend_that_hides_images_has_to_be_shown_needed_again_each_minute(monkeypatch):
    known = lessons.KnownMends()
    media = Named("media")
    roles = Named("same_role")
    monkeypatch.setattr(lessons.time, "monotonic", lambda: 0)
    known.learn(media)
    known.learn(roles)
    assert known.in_order() == [media, roles]
    monkeypatch.setattr(lessons.time, "monotonic", lambda: 61)
    assert known.in_order() == [roles]
    known.learn(media)
    assert media in known.in_order()
