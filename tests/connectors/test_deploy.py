"""The files in `deploy/`, as far as they can be checked with no container engine."""

import json
import os
import re
import subprocess
import tomllib

import pytest

from manual import ROOT
from servers import CACHE

TOKEN = "only-for-these-tests"


def tool(command, text=None):
    program, *arguments = command.split()
    environment = {"PATH": os.environ["PATH"], "SAMESTREAM_TOKEN": TOKEN}
    program = CACHE / "deploy/bin" / program
    return subprocess.check_output([program, *arguments], input=text, cwd=ROOT, env=environment, text=True)


def paths(value):
    """Of every field within it."""
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    return {(key, *rest) for key, each in inner for rest in {(), *paths(each)}}


@pytest.fixture
def serves(job, kafka):
    """Starts a container's command, on loopback and a topic of its own."""

    def start(arguments, sql):
        topic = kafka.topic()
        job.write("job.sql", sql.replace("'topic' = 'payments'", f"'topic' = '{topic.name}'"))
        job.environment |= {"KAFKA": kafka.client["bootstrap.servers"], "SAMESTREAM_TOKEN": TOKEN}
        assert arguments[:2] == ["run", "/jobs/risk.sql"]
        job.flags = [argument.replace("0.0.0.0:8080", "127.0.0.1:0") for argument in arguments[2:]]
        job.start()
        job.runs_until_it_says("listening on")

    return start


def test_the_compose_file_is_valid_and_its_job_starts(job, serves):
    services = json.loads(tool("docker-compose -f deploy/compose.yaml config --format json"))["services"]
    mounts = [volume for service in services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert all(os.path.exists(mount["source"]) for mount in mounts)
    serves(services["risk"]["command"], (ROOT / "deploy/risk.sql").read_text())
    job.runs_until(lambda: job.get("readyz")[0] == 200)


def test_the_manifest_has_only_fields_that_kubernetes_knows_and_its_probes_need_no_token(job, serves):
    objects = {}
    for text in tool("kubectl kustomize deploy").split("\n---\n"):
        written = json.loads(tool("kubectl patch --local -f - --type merge -p {} -o json", text))
        # Reading it into the API's types drops any other field.
        [typed] = json.loads(tool("kubectl-convert --local --validate=false -f - -o json", text))["items"]
        assert paths(written) <= paths(typed)
        objects[written["kind"]] = written
    [container] = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    serves(container["args"], objects["ConfigMap"]["data"]["risk.sql"])
    probes = [container[probe]["httpGet"]["path"] for probe in ["livenessProbe", "readinessProbe"]]
    job.runs_until(lambda: all(job.get(path.lstrip("/"))[0] == 200 for path in probes))
    assert job.get("metrics")[0] == 401


def test_the_image_is_built_with_the_projects_rust():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["rust-version"]
    assert re.search(r"FROM rust:([\d.]+)", (ROOT / "deploy/Dockerfile").read_text())[1] == version
