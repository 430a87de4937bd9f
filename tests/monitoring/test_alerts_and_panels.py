"""The alert rules and the dashboard under docker/, in promtool. test_dashboard.py has real traffic."""

import json
import re
import shutil
import subprocess
import sys

import yaml
from prometheus_client import CollectorRegistry

from litellm_guards.telemetry.metrics import Metrics
from rig import ROOT, programs, prometheus
from rig.proxy import MASTER_KEY

DOCKER = ROOT / "docker"
ALERTS = DOCKER / "prometheus/alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = (DOCKER / "grafana/dashboards/litellm-guards.json").read_text()
PANELS = json.loads(DASHBOARD)["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

# A value each minute, in promtool's notation: "0+2x40" is 0, 2, 4 and so on.
ENFORCED = 'model="m", mode="enforce"'
UP = 'server_up{model="m", deployment="d"}'
STALLS = f'cuts_total{{{ENFORCED}, cause="stall", action="stopped"}}'


def ended(ending):
    return f'endings_total{{{ENFORCED}, ending="{ending}"}}'


HEALTHY = {
    f"turns_total{{{ENFORCED}}}": "0+10x40",
    ended("saved"): "0+5x40",
    ended("client_limit"): "0+2x40",
    **{ended(ending): "0x20 1x20" for ending in ("stopped", "passed", "overflow", "failed")},
    STALLS: "0x10 1x30",
    f"lifts_total{{{ENFORCED}}}": "0x35 1x5",
    'probe_failures_total{model="m"}': "0x37 1x3",
    'cache_misses_total{model="m", cause="history"}': "0+1x40",
    UP: "1x20 0x9 1x8 0",  # it was down and came back, and is now restarting
    'server_up{model="removed", deployment="d"}': "0x30" + " NaN" * 10,
    'window_tokens{model="m", deployment="d"}': "4096x20 8192x20",
    'window_tokens{model="local/*", deployment="d"}': "8192x20 4096x20",
    'turns_total{model="quiet", mode="enforce"}': "0+0.1x40",
    'endings_total{model="quiet", mode="enforce", ending="overflow"}': "0+0.1x40",
}
FAULTS = [
    ("GuardsServerDown", UP, "1x36 0x3"),
    ("GuardsProbesFailing", 'probe_failures_total{model="m"}', "0+1x40"),
    ("GuardsWindowShrank", 'window_tokens{model="m", deployment="d"}', "8192x20 4096x20"),
    ("GuardsStreamStalled", STALLS, "0x35 1x5"),
    ("GuardsTurnsFailing", ended("failed"), "0+1x40"),
    ("GuardsTurnsStopped", ended("stopped"), "0+2x40"),
    ("GuardsRescuesFailing", ended("passed"), "0+1x40"),
    ("GuardsOverflows", ended("overflow"), "0+2x40"),
    ("GuardsStaleClient", f"lifts_total{{{ENFORCED}}}", "0+1x40"),
    ("GuardsCacheLost", 'cache_misses_total{model="m", cause="system"}', "0+3x40"),
]
# The counter and its start time, each minute for 200 minutes, and the turns of the last 120. `_` is a failed scrape.
COUNTS = {
    "quiet": ("7x200", "0x200", 0),
    "some before the range": ("0x9 5x179 18x10", "0x200", 13),
    "turns before the first scrape": ("_x150 3x50", "_x150 8990x50", 3),
    "a series that is born late": ("_x150 1x50", "0x200", 1),
    "a restart": ("0x99 9x49 stale _ 0 4x47", "0x149 stale _ 9100x48", 13),
    "a restart that the counter hides": ("0x99 2x49 3x50", "0x149 8990x50", 5),
    "failed scrapes": ("5x149 stale _x19 6x30", "0x149 stale _x19 0x30", 1),
    "Prometheus was off for hours": ("500x9 _x150 500x19 502x20", "0x9 _x150 0x40", 2),
    "a release with no start time": ("0x99 2x49 0 1x49", "_x201", 3),
}


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_each_alert_fires_on_its_own_fault_and_none_on_healthy_traffic(tmp_path):
    def case(series, alerts):
        firing = [{"labels": f'{{alertname="{alert}", model="m"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname, model) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": f"litellm_guards_{name}", "values": run} for name, run in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "40m", "exp_samples": firing}],
        }

    cases = [case(HEALTHY, []), *(case(HEALTHY | {name: values}, [alert]) for alert, name, values in FAULTS)]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool = prometheus.program("promtool")
    assert f"{len(RULES)} rules found" in run(promtool, "check", "rules", ALERTS)
    assert "SUCCESS" in run(promtool, "test", "rules", tmp_path / "cases.yml")
    assert {alert for alert, *_ in FAULTS} == {rule["alert"] for rule in RULES}


def test_each_metric_that_they_use_is_one_that_we_serve():
    registry = CollectorRegistry()
    Metrics(registry)
    endings = {"counter": "_total", "gauge": "", "histogram": "_bucket"}
    served = {metric.name + endings[metric.type] for metric in registry.collect()}
    for query in [*QUERIES, *(rule["expr"] for rule in RULES)]:
        assert set() < set(re.findall(r"(\w+)(?:\{|\[| ==)", query)) <= served, query


def test_turns_are_counted_exactly_across_gaps_and_restarts(tmp_path):
    [query] = [panel["targets"][0]["expr"] for panel in PANELS if panel["title"] == "Turns"]
    for variable, value in {"$model": "m", "$mode": "enforce", "$__range": "2h", "$__interval": "15s"}.items():
        query = query.replace(variable, value)
    cases = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [
                {"series": f"litellm_guards_turns_total{{{ENFORCED}}}", "values": turns},
                {"series": 'litellm_guards_start_time_seconds{model="m"}', "values": start},
            ],
            "promql_expr_test": [
                {"expr": query, "eval_time": "200m", "exp_samples": [{"labels": "{}", "value": count}]}
            ],
        }
        for name, (turns, start, count) in COUNTS.items()
    ]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"tests": cases}))
    assert "SUCCESS" in run(prometheus.program("promtool"), "test", "rules", tmp_path / "cases.yml")


def test_the_dashboard_is_what_its_script_prints():
    assert run(sys.executable, DOCKER / "grafana/dashboard.py") == DASHBOARD


def test_the_compose_profile_needs_a_log_in_on_loopback_and_mounts_these_files(tmp_path):
    folder = shutil.copytree(DOCKER, tmp_path / "docker", ignore=shutil.ignore_patterns(".env"))
    (folder / ".env").write_text(f"LITELLM_MASTER_KEY={MASTER_KEY}")
    compose = programs.conda_program("docker-compose", "docker-compose")
    text = run(compose, "--profile=monitoring", "config", "--format=json", cwd=folder, env={"HOME": str(tmp_path)})
    services = [json.loads(text)["services"][name] for name in ("prometheus", "grafana")]
    assert [port["host_ip"] for service in services for port in service.get("ports", ())] == ["127.0.0.1"]
    grafana = services[1]["environment"]
    assert grafana["GF_SECURITY_ADMIN_PASSWORD"] == MASTER_KEY
    assert [name for name in grafana if "_AUTH_" in name] == []
    mounted = {volume["source"] for service in services for volume in service["volumes"] if volume["type"] == "bind"}
    assert mounted == {str(path.parent) for path in folder.glob("*/**/*.*") if path.suffix != ".py"}
