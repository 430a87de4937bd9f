"""Each real agent gets to the end of a job that outgrows its context window."""

import json

import pytest

from litellm_guards.rules.request.large_steps import NOTE
from rig.fakes.engines import FakeLlama
from rig.fakes.jobs import LAST_WORDS, LargeStep, SmallSteps
from rig.history import results_in

WINDOW = 65536


class DenseLlama(FakeLlama):
    """The files are rows of figures, which take more tokens than the agents reckon."""

    def count(self, body):
        results = len(json.dumps(results_in(body["messages"])))
        return (len(json.dumps([body["messages"], body.get("tools")])) + results) // 4


@pytest.fixture
def finish(agents, agent, serve, own):
    def finish(job):
        model = serve(own(DenseLlama(job, window=WINDOW)))
        run = agents.connected(agent, model)
        assert (run.status, run.out.strip().splitlines()[-1:]) == (0, [LAST_WORDS]), run.err[-2000:]
        return model

    return finish


def test_a_job_goes_on_after_one_large_step(agents, agent, proxy, finish):
    job = LargeStep(agents.home / "work")
    model = finish(job)
    assert proxy.lines("refused an overflow", model) == []
    results = [json.dumps(result) for result in results_in(job.turns[3]["messages"])[-6:]]
    assert ["row 0000 of part 2" in result for result in results] == [True] * 6
    if agent != "codex":  # which shortens them itself
        assert [NOTE.partition("}")[2].strip() in result for result in results] == [True] * 6


def test_a_job_of_small_steps_outlasts_three_compactions(agents, agent, proxy, finish):
    job = SmallSteps(agents.home / "work")
    model = finish(job)
    assert job.compactions == 3
    assert proxy.lines("refused an overflow", model) == proxy.lines("mend=large_step", model) == []
    assert len(proxy.lines("mend=dropped_tools", model)) == (3 if agent == "codex" else 0)
