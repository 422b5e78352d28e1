import json
import runpy
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import samestream
from support import PAYMENTS, START, payments

JOB = f"""{PAYMENTS}
WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'json', 'source.monitor-interval' = '50 ms',
      'archive' = 'archive');
CREATE TABLE scores WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'parquet') AS
SELECT id, score(amount) AS score FROM payments"""


def arrive(first, end):
    Path("in").mkdir(exist_ok=True)
    lines = (json.dumps(row, default=str) + "\n" for row in payments(end)[first:].to_pylist())
    Path(f"in/{first}.jsonl").write_text("".join(lines))


def scoring(factor, then=lambda: None, version=0):
    def score(amounts):
        then()
        return pc.multiply(amounts, factor)

    return [samestream.Function("score", [pa.float64()], pa.float64(), score, version)]


def scores():
    return pq.read_table("out").sort_by("id")["score"].to_pylist()


def test_a_live_job_checkpoints_at_ctrl_c_or_a_stop_and_resumes():
    Path("job.sql").write_text(JOB)
    arrive(0, 2)
    with pytest.raises(KeyboardInterrupt):
        samestream.run("job.sql", functions=scoring(2, lambda: signal.raise_signal(signal.SIGINT)))
    assert scores() == [0, 2]

    arrive(2, 3)
    stop = threading.Event()
    summary = samestream.run("job.sql", "job.state", functions=scoring(2, stop.set), stop=stop)
    assert (summary.sinks, summary.finished, scores()) == ({"scores": 1}, False, [0, 2, 4])


def test_verify_catches_a_function_that_has_changed():
    arrive(0, 3)
    samestream.run(JOB, "state", functions=scoring(2), until="caught-up")
    verdict = samestream.verify(JOB, "state", functions=scoring(2))
    assert verdict and str(verdict) == "scores: identical, 3 rows"
    verdict = samestream.verify(JOB, "state", functions=scoring(3))
    assert not verdict and verdict.sinks["scores"].differences
    assert samestream.replay(JOB, functions=scoring(3)).to_arrow().sort_by("id")["score"].to_pylist() == [0, 3, 6]


def test_a_backfill_warms_a_job_that_then_scores_over_http():
    pq.write_table(payments(3), "history.parquet")
    arrive(3, 4)
    job = JOB.replace("score(amount)", "score(SUM(amount) OVER (ORDER BY ts))")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    stop, event = threading.Event(), json.dumps({"id": 9, "amount": 10, "ts": "2025-03-02 00:00:00"}).encode()
    request = Request(f"http://127.0.0.1:{port}/v1/score/scores", event, {"Content-Type": "application/json"})
    options = {"backfill": {"payments": "history.parquet"}, "cutover": START + timedelta(seconds=3), "listen": port}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(samestream.run, job, "state", functions=scoring(2), stop=stop, **options)
        deadline, row = time.monotonic() + 20, None
        while row != {"id": 9, "score": 32} and time.monotonic() < deadline and not running.done():
            time.sleep(0.02)
            with suppress(OSError), build_opener(ProxyHandler({})).open(request) as answer:
                row = json.load(answer)["row"]
        stop.set()
        running.result()
    assert row == {"id": 9, "score": 32}


def test_sql_that_is_no_file_needs_a_state_folder():
    with pytest.raises(samestream.UsageError, match="no default `state`"):
        samestream.run(JOB, functions=scoring(1))


def test_the_example_trains_and_scores_live(capsys):
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(Path(__file__).parents[2] / "examples/python/fraud.py"), run_name="__main__")
    assert ended.value.code == 0
    assert "scores: identical" in capsys.readouterr().out
    assert Path("precision.png").stat().st_size > 0
