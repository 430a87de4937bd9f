import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.config import SettingError, base_settings, entry_settings, read_headers, read_metadata
from litellm_guards.settings import Settings


def of_qwen(guards):
    return entry_settings(Settings(), {"model_name": "qwen", "model_info": {"guards": guards}})


@pytest.fixture(params=["environment", "callback_settings", "model_info"])
def read(request, monkeypatch):
    """Sets one value in one of the operator's places, and returns what it came to and the problems."""

    def read(name, value):
        if request.param == "environment":
            monkeypatch.setenv(f"GUARDS_{name.upper()}", value)
            settings, problems, _ = base_settings(None)
        elif request.param == "callback_settings":
            settings, problems, _ = base_settings({"guards": {name: value}})
        else:
            settings, problems = of_qwen({name: value})
        return getattr(settings, name, None), " ".join(map(str, problems))

    return read


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        *(("max_thinking_tokens", typed, 4000) for typed in ("4_000", " 4000 ", "4000\r", '"4000"', "4000.0")),
        ("max_thinking_tokens", "", 8000),
        ("clients_may_raise", "TRUE", True),
        ("loop_detection", "off", False),
        ("on_thinking_cut", "Answer", "answer"),
        ("backend", "llama.cpp", "llama_cpp"),
        ("backend", "llama-swap", "llama_swap"),
        *(("backend", typed, "lm_studio") for typed in ("LM Studio", "lmstudio")),
        *(("effort_budgets", typed, {"low": 500}) for typed in ("{low: 500}", """'{"Low":"500"}'""", "low: 500")),
        ("effort_budgets", "{off: 1, ultra: 9}", {"off": 1, "ultra": 9}),
    ],
)
def test_a_value_as_people_type_it(read, name, typed, value):
    assert read(name, typed) == (value, "")


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("max_thinking_tokens", "8k", "valid integer"),
        ("max_thinking_tokens", "8,000", "valid integer"),
        ("max_thinking_tokens", "-1", "greater than or equal to 0"),
        ("max_turn_seconds", "nan", "finite"),
        ("probe_timeout_seconds", "0", "greater than 0"),
        ("mode", "watch", "'enforce', 'observe' or 'off'"),
        ("max_thinking_token", "5", "did you mean max_thinking_tokens?"),
        ("backend", "triton", "'auto', 'llama_cpp', "),
        ("effort_budgets", "low=500", "a mapping such as {low: 500, medium: 2000}"),
        ("effort_budgets", "{low:500}", "a mapping such as"),
        ("effort_budgets", "{low: [", "a mapping such as"),
        ("effort_budgets", "{low: -1}", "greater than or equal to 0"),
        ("effort_budgets", "{meduim: 5}", "did you mean medium?"),
    ],
)
def test_a_bad_value_is_named_with_its_cause(read, name, typed, cause):
    _, problem = read(name, typed)
    assert f"{name}='{typed}' in ".lower() in problem.lower()
    assert cause in problem


def test_yamls_bare_words():
    assert of_qwen({"mode": False})[0].mode == "off"
    assert "should be a number" in str(of_qwen({"context_cap": True})[1])


@pytest.mark.parametrize("variable", ["GUARDS_PORT", "GUARDS_SERVICE_HOST", "GUARDS_PORT_4000_TCP_ADDR"])
def test_what_kubernetes_injects_is_no_problem(monkeypatch, variable):
    monkeypatch.setenv(variable, "tcp://10.0.0.1:4000")
    assert base_settings(None)[1:] == ([], [variable])


def test_a_header_may_tighten_any_limit_and_loosen_none():
    held = Settings(max_turn_seconds=60, max_output_tokens=0)
    looser = {"X-Guards-Max-Turn-Seconds": "0", "x-guards-max-thinking-tokens": "8001", "x-guards-loop-detection": "no"}
    assert held.with_headers(read_headers(looser)) == held
    tighter = held.with_headers(read_headers({"x-guards-max-turn-seconds": "1.5", "x-guards-max-output-tokens": "9"}))
    assert (tighter.max_turn_seconds, tighter.max_output_tokens) == (1.5, 9)


def test_silence_and_repeats_are_limits_too():
    for looser in ("0", "301"):
        asked = read_headers({"x-guards-max-silence-seconds": looser, "x-guards-max-repeats": looser})
        assert Settings().with_headers(asked) == Settings()
    tighter = Settings().with_headers(read_headers({"x-guards-max-silence-seconds": "9", "x-guards-max-repeats": "2"}))
    assert (tighter.max_silence_seconds, tighter.max_repeats) == (9, 2)


def test_a_client_may_always_turn_rescue_off_but_on_only_where_it_may_raise():
    off, on = (read_headers({"x-guards-rescue": word}) for word in ("off", "on"))
    assert not Settings().with_headers(off).rescue
    assert not Settings(rescue=False).with_headers(on).rescue
    assert Settings(rescue=False, clients_may_raise=True).with_headers(on).rescue


def test_a_huge_header_gets_a_short_error():
    with pytest.raises(SettingError) as error:
        read_headers({"x-guards-" + "a" * 9999: "9" * 9999})
    assert len(str(error.value)) < 300


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, "max_thinking_tokens") for typed in ("maxThinkingTokens", "max-thinking-tokens", "max_thinking")),
        *((typed, "max_thinking_tokens") for typed in ("max_thniking_token", "thinking_tokens", "thinking_budget")),
        ("max_input_tokens", "context_cap"),
        ("max_tokens", "max_output_tokens"),
        ("min_output_token", "min_output_tokens"),
        ("effort_budget", "effort_budgets"),
        *((typed, None) for typed in ("max_retries", "max_thinking_seconds", "min_thinking_tokens", "max", "_")),
    ],
)
def test_a_hint_is_right_or_is_not_given(typed, meant):
    [problem] = of_qwen({typed: 5})[1]
    assert str(problem).endswith(f"no such setting; did you mean {meant}?" if meant else "no such setting")


def test_the_config_wins_over_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("GUARDS_MAX_THINKING_TOKENS", "1")
    monkeypatch.setenv("GUARDS_MAX_OUTPUT_TOKENS", "2")
    settings, problems, _ = base_settings(
        {"otel": {}, "guards": {"max_thinking_tokens": 3, "turn_log": tmp_path / "t"}}
    )
    assert (settings.max_thinking_tokens, settings.max_output_tokens, settings.turn_log) == (3, 2, tmp_path / "t")
    assert problems == []


def test_the_turn_log_is_one_writable_file_for_the_whole_proxy(monkeypatch, tmp_path):
    monkeypatch.setenv("GUARDS_TURN_LOG", "/no/such/folder/turns.jsonl")
    problems = base_settings({"guards": {"turn_log": str(tmp_path)}})[1]
    assert [str(problem).endswith("can't write a file there") for problem in problems] == [True, True]
    assert "callback_settings.guards" in str(of_qwen({"turn_log": "t"})[1])


LIMITS = ("max_output_tokens", "max_thinking_tokens", "max_turn_seconds", "max_silence_seconds", "max_repeats")
sections = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(LIMITS, st.integers(0, 4)) | dict.fromkeys(("rescue", "loop_detection"), st.booleans())
)


def looseness(name, value):
    return (value or float("inf")) if name in LIMITS else value if name == "rescue" else not value


@given(operator=sections, team=sections, key=sections, header=sections, may_raise=st.booleans())
def test_the_tightest_limit_holds_and_a_header_can_replace_only_the_operators(operator, team, key, header, may_raise):
    base = Settings(**operator, clients_may_raise=may_raise)
    settings = base.with_headers(header, [team, key])
    for name in (*LIMITS, "rescue", "loop_detection"):
        binding = [section[name] for section in (team, key, header) if name in section]
        binding += [] if may_raise and name in header else [getattr(base, name)]
        assert looseness(name, getattr(settings, name)) == min(looseness(name, value) for value in binding)


def test_the_last_choice_wins():
    stop, answer = {"on_thinking_cut": "stop"}, {"on_thinking_cut": "answer"}
    assert Settings().with_headers({}, [stop, answer]).on_thinking_cut == "answer"
    assert Settings().with_headers(stop, [answer, answer]).on_thinking_cut == "stop"


def test_on_overflow_is_a_choice_and_no_limit():
    trim, error = {"on_overflow": "trim"}, {"on_overflow": "error"}
    assert Settings().with_headers({}, [trim]).on_overflow == "trim"
    assert Settings().with_headers(trim, [error]).on_overflow == "trim"
    assert Settings(on_overflow="trim").with_headers(error).on_overflow == "error"


def test_a_key_takes_only_what_a_header_takes():
    guards = {"mode": "off", "clients_may_raise": True, "max_repeats": "x", "max_output_tokens": "9"}
    values, problems = read_metadata(guards, "the key 'ci'")
    assert (values, len(problems)) == ({"max_output_tokens": 9}, 3)
    assert read_metadata(False, "the key 'ci'")[0] == {}
