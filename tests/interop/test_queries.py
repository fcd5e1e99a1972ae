"""The dashboard and the alerts ask only for what a real `/metrics` has."""

import json
import re

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.interop.test_alerts import RULES, promtool
from tests.support import builders as b
from tests.support.released import ROOT
from tests.support.waiting import wait_for

DASHBOARD = json.loads((ROOT / "monitoring/grafana/dashboards/talent-sync.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]

_METRIC = re.compile(r"((?:talent_sync|news_replica)_\w+)(\{.*?\})?")


def wanted(expression):
    """Return each (metric, label, value) that is asked for. A label that only groups has no value."""
    groups = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression)))
    return {
        (name, label, value)
        for name, matchers in _METRIC.findall(expression)
        for label, value in [
            *((label, None) for label in [None, *groups]),
            *re.findall(r'(\w+)="(.*?)"', matchers),
        ]
        if label != "namespace"  # Prometheus adds that one.
    }


def offered(deployment):
    found = set()
    for family in text_string_to_metric_families(deployment.metrics()):
        for sample in family.samples:
            found.add((sample.name, None, None))
            for label, value in sample.labels.items():
                found |= {(sample.name, label, None), (sample.name, label, value)}
    return found


def test_every_metric_and_label_that_is_asked_for_is_exposed(deployment):
    deployment.start("bridge", "worker", "news", "api")
    deployment.send(b.tenant(), b.user())
    asked = {each for query in TARGETS + RULES for each in wanted(query["expr"])}

    assert ("talent_sync_consumer_lag_records", "role", "news") in asked
    wait_for(lambda: asked <= offered(deployment))


def test_every_query_of_the_dashboard_keeps_to_the_chosen_namespace():
    matchers = {found[1] for target in TARGETS for found in _METRIC.findall(target["expr"])}

    assert matchers == {'{namespace="$namespace"}'}
    assert "namespace" in [each["name"] for each in DASHBOARD["templating"]["list"]]


def test_the_dashboards_queries_are_promql(tmp_path):
    rules = [
        {"record": f"panel_{number}", "expr": target["expr"].replace("$__rate_interval", "1m")}
        for number, target in enumerate(TARGETS)
    ]
    file = tmp_path / "rules.yml"
    file.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))

    promtool("check", "rules", file)
