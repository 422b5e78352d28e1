"""Fixtures: one of each server for the whole run, and a folder for each test's job."""

import fcntl
import tempfile
from pathlib import Path

import pytest

from job import Job
from registry import Registry
from servers import S3, Kafka, Redis


def pytest_addoption(parser):
    parser.addoption("--bin", type=Path, required=True, help="the samestream binary")


@pytest.fixture(scope="session", autouse=True)
def alone():
    """The servers' ports are fixed, so two runs on one machine take turns."""
    with open(Path(tempfile.gettempdir(), "samestream-connector-tests.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def serving(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from serving(Kafka(tmp_path_factory.mktemp("kafka")))


@pytest.fixture(scope="session")
def s3():
    yield from serving(S3())


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    yield from serving(Redis(tmp_path_factory.mktemp("redis")))


@pytest.fixture
def registry():
    yield from serving(Registry())


@pytest.fixture
def job(request, tmp_path):
    job = Job(request.config.getoption("--bin").resolve(), tmp_path)
    yield job
    job.kill()
