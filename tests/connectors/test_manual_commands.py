"""The tutorial, run as it is written; and the other pages' commands."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from job import PATIENCE_SECONDS, Job
from manual import BLOCKS, ROOT, TARGETS, TUTORIAL, blocks

ROUTES = json.loads((ROOT / "src/http/openapi.json").read_text())["paths"]
# These are not ours to test, but the files that they are given must be there.
FOREIGN = {"export", "pip", "tar", "ln", "docker", "kubectl"}


def commands(block):
    """Outside `sh` blocks, a command follows a prompt."""
    lines = block.text.splitlines() if block.language == "sh" else re.findall(r"^\$ (.*)", block.text, re.MULTILINE)
    return [pytest.param(words, id=str(block)) for line in lines if (words := shlex.split(line, comments=True))]


COMMANDS = [command for block in BLOCKS for command in commands(block)]
OURS = [command for command in COMMANDS if command.values[0][0] == "samestream"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def as_shell(block):
    if block.language == "sql":
        return f"cat > {block.text.split()[1]} <<'END'\n{block.text}END\n"
    return block.text if block.language == "sh" else ""


@pytest.fixture(scope="module")
def tutorial(request, tmp_path_factory, kafka):
    """A job in the folder that the tutorial leaves, with all that it printed."""
    binary, checkout = request.config.getoption("--bin").resolve(), tmp_path_factory.mktemp("checkout")
    job, broker = Job(binary, checkout), kafka.client["bootstrap.servers"]
    (checkout / "examples").symlink_to(ROOT / "examples")
    (checkout / "target/release").mkdir(parents=True)
    (checkout / "target/release/samestream").symlink_to(binary)
    # The tests' broker stands in for the one that it would start.
    for script in ["scripts/setup", "scripts/kafka"]:
        job.write(script, f"#!/bin/sh\necho {broker}")
        (checkout / script).chmod(0o755)
    script = "".join(map(as_shell, blocks(TUTORIAL))).replace("8080", free_port())
    with open(checkout / "log", "w") as log:
        options = {"cwd": checkout, "env": job.environment, "stdout": log, "stderr": log, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-eo", "pipefail", "-c", script], **options)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(2 * PATIENCE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    job.folder, job.output = checkout / "target/tutorial", (checkout / "log").read_text()
    job.environment["KAFKA"] = broker
    assert shell.wait() == 0, job.output
    return job


def test_the_tutorial_prints_what_it_shows(tutorial):
    shown = [line for block in blocks(TUTORIAL) if block.language == "text" for line in block.text.splitlines()]
    rest = tutorial.output
    for line in shown:
        found = re.search(".*".join(map(re.escape, line.split("…"))), rest)
        assert found, f"{line}\nis not in\n{rest}"
        rest = rest[found.end() :]


@pytest.mark.parametrize("words", OURS)
def test_a_command_runs_on_the_tutorials_job_or_gets_as_far_as_needing_a_cloud(job, tutorial, words):
    if any("://" in word for word in words):
        assert "cannot read risk.sql" in job.command(*words[1:], status=2).log
        return
    shutil.copytree(tutorial.folder, job.folder, dirs_exist_ok=True)
    job.environment = tutorial.environment
    line = shlex.join(words[1:]).replace("localhost:9092", job.environment["KAFKA"])
    line = re.sub(r"--listen( 8080)?", "--listen 0", line)
    if words[1] == "run" and "--until" not in words:
        line += " --until caught-up"
    if words[1] == "demo":
        line += " --payments 2000"
    # The lake lacks the month's last days.
    job.command(*shlex.split(line), status=3 if words[1] == "verify" and "--input" in words else 0)


@pytest.mark.parametrize("words", [command for command in COMMANDS if command not in OURS])
def test_another_command_names_what_there_is(words):
    match words:
        case ["make", target, *_]:
            assert target in TARGETS
        case ["curl", url, *_]:
            assert any(re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", route), url[url.index("/") :]) for route in ROUTES)
        case ["cargo", "run", "--example", name]:
            assert (ROOT / "examples" / name / "main.rs").exists()
        case ["cargo", "install", *_, package]:
            assert f'name = "{package}"' in (ROOT / "Cargo.toml").read_text()
        case ["python", script, *options]:
            usage = subprocess.check_output([sys.executable, ROOT / script, "--help"], text=True)
            assert all(option in usage for option in options if option.startswith("--"))
        case [script, command] if script.startswith("scripts/"):
            assert f"#   {command} " in (ROOT / script).read_text()
        case [program, *arguments]:
            assert program in FOREIGN
            assert all((ROOT / path).exists() for path in arguments if path.startswith("deploy"))
