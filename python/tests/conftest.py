import os
import signal
from pathlib import Path

import pytest

import samestream


def pytest_configure():
    """A shell starts a background command with Ctrl-C ignored, and Python would leave it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="kill a worker in every workload, and try more random jobs"
    )


@pytest.fixture(scope="session")
def is_thorough(request):
    return request.config.getoption("--thorough")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Programs that a test starts find the package under test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(os.environ, "PYTHONPATH", str(Path(samestream.__file__).parent.parent))
