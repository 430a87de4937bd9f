"""What `why` and the summary of a `run` tell of a context window that shrank."""

from litellm_guards.cli.monitor.turn_file import logged_turns
from litellm_guards.cli.run.summary import summary
from litellm_guards.rules.request.window import Window
from rig import dialogue, scripted
from rig.llama import LlamaServer

FLAG = "-c 8192"


def test_a_server_that_is_started_again_with_less_and_then_with_more(command, proxy, serve, own):
    def ask_with(window, **options):
        if window:
            server.start(scripted.model("thinker"), window)
        call_id = proxy.ask(model, **options).headers["x-litellm-call-id"]
        return command("why", call_id, "--url", proxy.url, "--json").data["attempts"][-1]

    def closing_line(count):
        dialogue.logged_turns(proxy, model, count)
        return summary(turn for turn in logged_turns(proxy.folder / "turns.jsonl") if turn.model == model)

    server = own(LlamaServer()).start(scripted.model("thinker"), 8192)
    model = serve(server, window_max_age_seconds=0)
    first = ask_with(None)
    assert first["window_shrunk_from"] is None
    assert "8,192" not in closing_line(1)

    shrunk = ask_with(2048)
    assert (shrunk["window"], shrunk["window_shrunk_from"]) == (2048, 8192)
    overflow = ask_with(None, prompt=" the" * 3000)
    of_earlier_turn = command("why", first["call_id"], "--url", proxy.url, "--json").data["notes"]
    for told in (shrunk["explanation"], overflow["explanation"], of_earlier_turn, closing_line(3)):
        assert [word for word in ("8,192", "2,048", FLAG) if word not in str(told)] == []

    assert ask_with(8192)["window_shrunk_from"] is None
    assert "2,048" in closing_line(4)
    assert FLAG not in closing_line(4)


def test_only_a_window_that_the_server_had_and_that_was_in_use_can_shrink():
    outdated_config = Window(configured=65536)
    outdated_config.confirm(8192, now=0)
    capped = Window(cap=4096)
    grown = Window()
    for now, tokens in enumerate((65536, 8192)):
        capped.confirm(tokens, now)
    for now, tokens in enumerate((8192, 65536)):
        grown.confirm(tokens, now)
    assert [outdated_config.shrunk_from(8192), capped.shrunk_from(4096), grown.shrunk_from(8192)] == [None] * 3
