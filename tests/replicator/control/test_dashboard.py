"""The Grafana dashboard asks only for what a running service exports."""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import get, serve
from tests.support.paths import CHECKOUT
from tests.support.running import running, settle
from tests.support.servers import free_port
from tests.support.waiting import wait_until

DASHBOARD = json.loads((CHECKOUT / "conf" / "grafana-dashboard.json").read_text())
QUERIES = [query for panel in DASHBOARD["panels"] for query in panel["targets"]]


def test_each_query_names_exported_metrics_and_their_labels(shop):
    port = serve(shop.service)
    with running(shop.service):
        shop.open()
        settle(shop.service)
        families = text_string_to_metric_families(get(port, "/metrics")[1])
        exported = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    variables = [{"expr": each["query"]} for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
    for query in QUERIES + variables:
        selectors = re.findall(r"(replicator_\w+)(?:\{(.*?)\})?", query["expr"])
        assert selectors, query
        for metric, matchers in selectors:
            assert set(re.findall(r"(\w+)=", matchers)) <= exported[metric], query
        assert set(re.findall(r"\{\{(\w+)\}\}", query.get("legendFormat", ""))) <= exported[metric], query


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("prometheus"), reason="install Debian's prometheus")
def test_a_real_prometheus_has_data_for_each_query_and_fires_an_alert(shop, stack, tmp_path):
    port, own_port = serve(shop.service), free_port()
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHECKOUT / "conf" / "prometheus-rules.yml")],
        "scrape_configs": [{"job_name": "replicator", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ["--config.file=config.json", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{own_port}"]
    prometheus = stack.enter_context(subprocess.Popen(["prometheus", *flags], cwd=tmp_path))
    stack.callback(prometheus.kill)

    def series(expression):
        """Their labels. The variables get the values that Grafana gives them for "All"."""
        expression = re.sub(r"\$(service|target)", ".*", expression.replace("$__rate_interval", "1m"))
        with suppress(ConnectionError):
            code, answer = get(own_port, f"/api/v1/query?{urlencode({'query': expression})}")
            assert code in (200, 503), answer
            return [each["metric"] for each in answer["data"]["result"]] if code == 200 else []

    with running(shop.service), shop.target.connect() as blocker:
        shop.open()
        settle(shop.service)
        blocker.cursor().execute(f"LOCK TABLES {shop.table} WRITE")
        shop.insert(1)
        for query in QUERIES:
            wait_until(partial(series, query["expr"]))
            for labels in series(query["expr"]):
                assert set(re.findall(r"\{\{(\w+)\}\}", query["legendFormat"])) <= set(labels), query
        blocker.cursor().execute(f"INSERT INTO {shop.table} VALUES (1, 'drift')")
        blocker.cursor().execute("UNLOCK TABLES")
        wait_until(partial(series, 'ALERTS{alertname="ReplicatorTargetFailed",alertstate="firing",target="replica"}'))
        [group] = get(own_port, "/api/v1/rules")[1]["data"]["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
