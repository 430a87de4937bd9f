"""The docs, checked against the code. tests/setup/test_readme.py runs their examples."""

import json
import re
from dataclasses import fields

import pytest
import typer
import yaml
from prometheus_client import CollectorRegistry

from litellm_guards.cli import app
from litellm_guards.cli.agents import AGENTS
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.wording import LOOP_NOTICE
from litellm_guards.servers.known import NAMES
from litellm_guards.settings import HEADER_SETTINGS, Settings
from litellm_guards.telemetry.metrics import Ending, Metrics
from litellm_guards.telemetry.record import CacheMiss, Record
from rig import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(text):
    """The cells of each table's rows, without its head."""
    found = []
    for line in text.splitlines():
        if line.startswith("|--"):
            found.pop()
        elif line.startswith("|"):
            found.append([cell.strip() for cell in line.split("|")[1:-1]])
    return found


def names_in_column(text, column=0):
    names = []
    for row in rows(text):
        names += re.findall(r"`([^`]+)`", row[column])
    return names


def flags_by_command():
    flags = {}
    for name, command in typer.main.get_command(app).commands.items():
        flags[name] = {option.opts[0] for option in command.params if option.opts[0].startswith("--")}
    return flags


def test_the_table_of_settings_is_the_code():
    expected = []
    for name, field in Settings.model_fields.items():
        default = "none" if field.default is None else f"`{str(field.default).lower()}`"
        header = "yes" if name in HEADER_SETTINGS else ""
        expected.append([f"`{name}`", default, " ".join(field.description.split()), header])
    assert rows(section("reference.md", "Settings")) == expected


def test_the_defaults_in_the_example_environment_are_the_real_ones():
    shown = dict(re.findall(r"^#GUARDS_(\w+)=(.*)", (ROOT / "docker/.env.example").read_text(), re.MULTILINE))
    assert shown
    assert shown == {name: str(Settings.model_fields[name.lower()].default).lower() for name in shown}


def test_every_backend_is_listed():
    assert sorted(names_in_column(section("servers.md", "Other servers"), 1)) == sorted(NAMES)


def test_every_cause_and_cache_miss_is_listed():
    assert sorted(names_in_column(section("reference.md", "Causes"))) == sorted(Cause)
    assert sorted(names_in_column(section("troubleshooting.md", "Every turn is slow"))) == sorted(CacheMiss)


def test_every_mend_is_listed():
    registry = CollectorRegistry()
    Metrics(registry).start_at_zero("m", "enforce")
    [metric] = (metric for metric in registry.collect() if metric.name == "litellm_guards_mends")
    mends = {sample.labels["mend"] for sample in metric.samples}
    assert set(names_in_column(section("reference.md", "Mends"))) == mends


def test_every_metric_and_ending_is_listed():
    text = section("reference.md", "Metrics")
    registry = CollectorRegistry()
    Metrics(registry)
    listed = {name.removesuffix("_total") for name in names_in_column(text)}
    assert listed == {metric.name for metric in registry.collect()}
    assert [ending for ending in Ending if f"`{ending}`" not in text] == []


def test_every_field_of_the_turn_log_is_listed():
    listed = set(names_in_column(section("reference.md", "The turn log")))
    assert listed == {field.name for field in fields(Record)}
    oldest = json.loads((ROOT / "tests/cli/monitor/turns_v1.jsonl").read_text().splitlines()[0])
    assert set(oldest) <= listed


def test_every_command_and_flag_is_listed():
    commands, _, flags, *_ = section("reference.md", "Commands").split("\n\n")
    listed = {usage.split()[0]: set() for usage in names_in_column(commands)}
    for flag, names, _ in rows(flags):
        for name in names.split(", "):
            listed[name].add(flag.strip("`"))
    assert listed == {name: flags - {"--json"} for name, flags in flags_by_command().items()}


def test_the_agents_least_windows_are_listed():
    listed = {name: window for _, _, name, window in rows(section("agents.md", "Run an agent"))}
    assert listed == {f"`{name}`": f"{agent.least_window:,}" for name, agent in AGENTS.items()}


def test_every_alert_is_listed():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "docker/prometheus/alerts.yml").read_text())
    assert names_in_column(section("team.md", "Watch the dashboard")) == alerts


def test_a_user_can_look_up_the_sentence_that_ends_a_loop():
    assert LOOP_NOTICE in section("troubleshooting.md", "The model loops")


def test_the_limits_in_the_examples_are_valid_settings():
    text = section("team.md", "Set limits")
    config, metadata = (yaml.safe_load(block) for block in re.findall(r"```\w+\n(.*?)```", text, re.DOTALL))
    assert Settings(**config["callback_settings"]["guards"]).model_fields_set
    assert set() < Settings(**metadata["guards"]).model_fields_set <= set(HEADER_SETTINGS)


@each_page
def test_commands_flags_and_variables_exist(page):
    text = page.read_text()
    flags = flags_by_command()
    for command, arguments in re.findall(r"(?:^|[`(]|=\S+ |URL )litellm-guards ([a-z]+)([^`)\n]*)", text, re.MULTILINE):
        our_arguments = arguments.split(" -- ")[0]
        assert set(re.findall(r"--[a-z-]+", our_arguments)) <= flags[command]
    for name in re.findall(r"\bGUARDS_([A-Z_]+)", text):
        assert name.lower() in Settings.model_fields

    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", text, re.MULTILINE)) <= set(targets)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_pages_that_code_and_configs_name_exist():
    files = [*(ROOT / "litellm_guards").rglob("*.py"), ROOT / "proxy_config.yaml", ROOT / "docker/.env.example"]
    named = set()
    for file in files:
        named.update(re.findall(r"docs/[\w-]+\.md", file.read_text()))
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
