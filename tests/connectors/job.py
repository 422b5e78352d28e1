"""A job file in a folder of its own, run by the binary."""

import json
import os
import re
import subprocess
import time
from http.client import HTTPConnection

PATIENCE_SECONDS = 60
LISTEN = ["--listen", "0"]


def table(name, columns, options):
    pairs = ", ".join("'{}' = '{}'".format(key, str(value).replace("'", "''")) for key, value in options.items())
    return f"CREATE TABLE {name} {f'({columns})' if columns else ''} WITH ({pairs})"


def in_file(path, format, **options):
    own = {f"{format}.{key.replace('_', '-')}": value for key, value in options.items()}
    return {"connector": "filesystem", "path": path, "format": format, **own}


def out_files(path):
    return in_file(path, "json") | {"sink.rolling-policy.rollover-interval": "0s"}


def json_lines(texts):
    return [json.loads(line) for text in texts for line in text.splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)


class Job:
    def __init__(self, binary, folder):
        self.binary, self.folder, self.process, self.log = binary, folder, None, ""
        # For a run in the background.
        self.flags = []
        # Nothing else is inherited, so that no test can reach a real account.
        self.environment = {"PATH": os.environ["PATH"]}
        self.pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}

    def write(self, name, contents):
        """The file appears whole, as a watched folder needs."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.folder / ".new").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        (self.folder / ".new").rename(path)

    def define(self, *statements):
        self.write("job.sql", ";\n".join(statements))

    def reads(self, columns, options, query="SELECT * FROM t"):
        self.define(table("t", columns, options), f"{table('result', '', out_files('result'))} AS {query}")
        return self

    def command(self, *arguments, status=0):
        pipes = self.pipes if arguments[0] == "run" else {"stdout": subprocess.PIPE}
        done = subprocess.run(
            [self.binary, *arguments],
            cwd=self.folder,
            env=self.environment,
            **pipes,
            stderr=subprocess.PIPE,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        self.output, self.log = done.stdout, done.stderr
        assert done.returncode == status, done.stderr
        return self

    def run(self, until="drained", status=0):
        return self.command("run", "job.sql", "--until", until, status=status)

    def fails(self, words, status=1):
        assert words in self.run(status=status).log

    def start(self, checkpoint_interval="50ms"):
        with open(self.folder / "log", "w") as log:
            arguments = [self.binary, "run", "job.sql", "--checkpoint-interval", checkpoint_interval, *self.flags]
            self.process = subprocess.Popen(arguments, cwd=self.folder, env=self.environment, stderr=log, **self.pipes)

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def log_so_far(self):
        return (self.folder / "log").read_text()

    def listen(self):
        self.flags = LISTEN
        self.start()
        self.runs_until_it_says("listening on")

    @property
    def address(self):
        return re.search(r"listening on (http://[\d.:]+)", self.log_so_far())[1]

    def get(self, path):
        return self.request("GET", path)

    def request(self, method, path, body=None):
        """The status and the text of the answer."""
        connection = HTTPConnection(self.address.removeprefix("http://"), timeout=PATIENCE_SECONDS)
        connection.request(method, f"/{path}", body, headers={"Connection": "close"})
        with connection.getresponse() as answer:
            return answer.status, answer.read().decode()

    def runs_until(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.log_so_far()

    def runs_until_it_says(self, words):
        self.runs_until(lambda: words in self.log_so_far())

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.log_so_far()

    def verified(self):
        """The rows of a replay of the archive, which `verify` finds to be those that the sink was given."""
        self.command("verify", "job.sql")
        return self.command("replay", "job.sql", "--format", "json", "--overwrite").lines("job.replay/result")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def lines(self, folder):
        return json_lines(path.read_text() for path in sorted((self.folder / folder).glob("[!.]*.jsonl")))

    def rows(self):
        """In the order of their first column."""
        return sorted(self.lines("result"), key=lambda row: next(iter(row.values())))

    def values(self):
        return [tuple(row.values()) for row in self.rows()]

    def rejected(self):
        return self.lines("job.state/_rejected")

    def reasons(self):
        return [row["reason"] for row in self.rejected()]
