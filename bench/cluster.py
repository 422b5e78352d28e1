"""A standalone Spark cluster on loopback: a master, and two workers of one core each."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep

import pyspark
from pyspark.sql import SparkSession

import samestream

HOST = "127.0.0.1"
WORKERS = 2
PATIENCE_S = 120
SPARK_HOME = Path(pyspark.__file__).parent


class Cluster:
    spark: SparkSession

    def __init__(self, folder: Path):
        self._folder, self._numbers = folder, count()
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"spark://{HOST}:{port}"
        self._master = self._start("master.Master", "--port", str(port))
        self._workers: list[subprocess.Popen[bytes]] = []

    def _start(self, role: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(SPARK_HOME / "bin" / "spark-class"), f"org.apache.spark.deploy.{role}", "--host", HOST]
        with (self._folder / f"{role}-{next(self._numbers)}.log").open("w") as log:
            return subprocess.Popen(
                [*command, "--webui-port", "0", *arguments], stdout=log, stderr=log, start_new_session=True
            )

    def add_workers(self) -> None:
        while len(self._workers) < WORKERS:
            work = self._folder / f"work-{next(self._numbers)}"
            limits = ["--cores", "1", "--memory", "4g", "--work-dir", str(work)]
            self._workers.append(self._start("worker.Worker", *limits, self.url))

    def wait_for_executors(self) -> None:
        tracker, deadline = self.spark.sparkContext.statusTracker(), monotonic() + PATIENCE_S
        # The driver is listed too.
        while len(tracker.getExecutorInfos()) != WORKERS + 1:
            if monotonic() > deadline:
                raise TimeoutError(f"the cluster has not {WORKERS} executors")
            sleep(0.1)

    def kill_worker(self) -> None:
        """With its executor, and so with the shuffle files and cached blocks that it holds."""
        _kill(self._workers.pop(0))

    def close(self) -> None:
        for process in [*self._workers, self._master]:
            _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def started(executor_memory: str = "1g", *, is_brief: bool = False) -> Iterator[Cluster]:
    """A brief cluster's JVMs skip their optimising compiler, which would cost more than it gains."""
    brief = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    with TemporaryDirectory() as folder:
        os.environ.update(
            SPARK_HOME=str(SPARK_HOME),
            SPARK_LOCAL_IP=HOST,
            SPARK_LOCAL_DIRS=folder,
            SPARK_DAEMON_JAVA_OPTS=f"{brief} -Dspark.master.rest.enabled=false -Dspark.worker.timeout=30",
            SPARK_SUBMIT_OPTS=brief if is_brief else "",
            PYSPARK_PYTHON=sys.executable,
        )
        cluster = Cluster(Path(folder))
        try:
            cluster.add_workers()
            settings: dict[str, bool | float | int | str | None] = {
                "spark.ui.enabled": False,
                "spark.ui.showConsoleProgress": False,
                "spark.log.level": "OFF",
                "spark.driver.host": HOST,
                "spark.executor.memory": executor_memory,
                "spark.executor.extraJavaOptions": brief if is_brief else "",
                "spark.executorEnv.PYTHONPATH": str(Path(samestream.__file__).parent.parent),
                "spark.shuffle.io.maxRetries": 0,
                "spark.sql.session.timeZone": "UTC",
                "spark.sql.shuffle.partitions": 4 * WORKERS,
                "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
                "spark.sql.warehouse.dir": f"{folder}/warehouse",
            }
            with SparkSession.builder.master(cluster.url).config(map=settings).getOrCreate() as cluster.spark:
                cluster.wait_for_executors()
                yield cluster
        finally:
            cluster.close()
