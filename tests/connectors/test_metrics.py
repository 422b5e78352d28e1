"""A running job's metrics and probes, and the alert rules, as Prometheus's own `promtool` reads them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from job import table
from servers import CACHE

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/alerts.yml"
GUIDE = (ROOT / "docs/operations.md").read_text()
PROMTOOL = CACHE / "promtool"

# Each minute's values, in promtool's notation. Every alert's case changes some of them.
HEALTHY = {
    "up": "1x60",
    "samestream_start_time_seconds": "5x60",
    "samestream_ready": "1x60",
    "samestream_still_seconds": "0x60",
    "samestream_sink_wait_seconds": "0x60",
    "samestream_partition_reachable": "1x60",
    "samestream_partition_lag_records": "100+1x60",
    "samestream_watermark_stalled_seconds": "0x60",
    "samestream_key_skew_ratio": "0.1x60",
    "samestream_state_cache_hits_total": "0+60000x60",
    "samestream_state_cache_misses_total": "0+600x60",
    "samestream_checkpoint_age_seconds": "5x60",
    "samestream_checkpoint_interval_seconds": "10x60",
    "samestream_checkpoint_unsaved_rows": "100x60",
    "samestream_rows_in_total": "0+1000x60",
    "samestream_bad_rows_total": "0+1x60",
    "samestream_late_rows_total": "0+1x60",
}
CASES = [
    (None, {}),
    (None, {"checkpoint_age_seconds": "0+60x60", "checkpoint_unsaved_rows": "0x60"}),
    (None, {"partition_lag_records": "900000-1000x60"}),
    (None, {"key_skew_ratio": "0.9x60"}),
    ("Down", {"up": "0x60"}),
    ("Restarting", {"start_time_seconds": "0+60x60"}),
    ("NotReady", {"ready": "0x60"}),
    ("Stuck", {"still_seconds": "0+60x60"}),
    ("SinkBlocked", {"still_seconds": "0+60x60", "sink_wait_seconds": "0+60x60"}),
    ("SourceUnreachable", {"partition_reachable": "0x60"}),
    ("WatermarkStalled", {"watermark_stalled_seconds": "0+60x60"}),
    ("FallingBehind", {"partition_lag_records": "0+1000x60"}),
    ("HotKey", {"key_skew_ratio": "0.9x60", "partition_lag_records": "900000-1000x60"}),
    ("StateOnDisk", {"state_cache_misses_total": "0+600000x60"}),
    ("CheckpointOld", {"checkpoint_age_seconds": "0+60x60"}),
    ("BadRows", {"bad_rows_total": "0+50x60"}),
    ("LateRows", {"late_rows_total": "0+50x60"}),
]


def promtool(*arguments, text=None):
    done = subprocess.run([PROMTOOL, *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def metrics(job):
    lines = [line.rsplit(" ", 1) for line in job.get("metrics")[1].splitlines() if line and not line.startswith("#")]
    return {series: float(value) for series, value in lines}


def events(seconds, amount=1):
    return [{"value": json.dumps({"k": "a", "amount": amount, "ts": second}), "partition": 0} for second in seconds]


@pytest.fixture
def topic(job, kafka, redis):
    """Of a job that has read four good rows, a late one and two bad ones."""
    topic = kafka.topic()
    topic.send(*events([10, 11, 12, 13, 1]), *events([13], amount=-1), {"value": "{"})
    columns = (
        'k STRING, amount INT CONSTRAINT `is "positive"` CHECK (amount > 0), ts TIMESTAMP(3), WATERMARK FOR ts AS ts'
    )
    sink = table(
        "counts", "PRIMARY KEY (k) NOT ENFORCED", {"connector": "redis", "url": f"redis+unix://{redis.socket}"}
    )
    job.define(
        table("t", columns, topic.options | {"timestamp-unit": "s"}),
        f"{sink} AS SELECT k, COUNT(*) OVER (PARTITION BY k ORDER BY ts) AS n FROM t",
    )
    job.listen()
    job.runs_until(lambda: metrics(job).get('samestream_sink_commits_total{sink="counts"}'))
    job.runs_until(lambda: metrics(job)['samestream_rows_out_total{sink="counts"}'] == 3)
    return topic


def test_the_metrics_are_right_well_formed_documented_and_all_that_the_rules_need(job, topic):
    job.runs_until(lambda: metrics(job)["samestream_rows_set_aside_total"] == 3)
    job.runs_until(lambda: metrics(job)["samestream_checkpoint_size_bytes"] > 0)
    assert [job.get(f"v1/features/{sink}/a")[0] for sink in ["counts", "counts", "other"]] == [422, 422, 404]
    promtool("check", "metrics", text=job.get("metrics")[1])
    found = metrics(job)
    expected = {
        'samestream_bad_rows_total{table="t"}': 2,
        'samestream_late_rows_total{table="t"}': 1,
        r'samestream_check_failures_total{table="t",check="is \"positive\""}': 1,
        f'samestream_partition_lag_records{{table="t",partition="partition 0 of \'{topic.name}\'"}}': 0,
        'samestream_step_rows_in_total{step="3"}': 4,
        'samestream_step_waiting_rows{step="3"}': 1,
        'samestream_state_keys{step="3"}': 1,
        'samestream_key_skew_ratio{step="3"}': 1,
        'samestream_rows_in_total{table="t"}': 7,
        'samestream_requests_total{kind="lookup",sink="counts",status="422"}': 2,
        'samestream_requests_total{kind="lookup",sink="",status="404"}': 1,
        'samestream_request_duration_seconds_count{kind="lookup",sink="counts"}': 2,
    }
    assert {series: found.get(series) for series in expected} == expected
    names = {re.sub("_(bucket|sum|count)$", "", series.split("{")[0]) for series in found}
    assert set(re.findall(r"samestream_\w+", RULES.read_text())) <= names
    assert names == set(re.findall(r"samestream_\w+", GUIDE))


def test_a_sink_that_does_not_answer_is_named_and_is_no_reason_to_restart(job, topic, redis):
    with redis.stalled():
        topic.send(*events([14]))
        job.runs_until(lambda: metrics(job)['samestream_sink_wait_seconds{sink="counts"}'] > 0.5)
        assert job.get("healthz")[0] == 200
    job.runs_until(lambda: metrics(job)['samestream_sink_wait_seconds{sink="counts"}'] == 0)


def test_a_job_is_alive_but_not_ready_while_it_waits_to_start(job, kafka):
    job.reads("id INT", kafka.topic().options)
    with kafka.stalled():
        job.listen()
        job.runs_until(lambda: "opening table `t`" in job.get("v1/status")[1])
        assert [job.get(probe)[0] for probe in ["healthz", "readyz"]] == [200, 503]
    job.runs_until(lambda: job.get("readyz")[0] == 200)


def test_each_alert_fires_alone_on_its_own_trouble_and_has_its_section(tmp_path):
    def case(alert, changes):
        values = {name: changes.get(name.removeprefix("samestream_"), usual) for name, usual in HEALTHY.items()}
        series = [{"series": f'{name}{{job="samestream",instance="a"}}', "values": own} for name, own in values.items()]
        firing = [{"labels": f'{{alertname="Samestream{alert}"}}', "value": 1}] if alert else []
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "1h", "exp_samples": firing}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [query]}

    promtool("check", "rules", RULES)
    (tmp_path / "cases.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": [case(*each) for each in CASES]})
    )
    promtool("test", "rules", tmp_path / "cases.yml")
    alerts = re.findall(r"alert: Samestream(\w+)", RULES.read_text())
    assert alerts == [alert for alert, _ in CASES if alert] == re.findall(r"### Samestream(\w+)", GUIDE)
