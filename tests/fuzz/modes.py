"""The ways to run a job. Each must give the same rows."""

import re
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

from case import Case
from compare import Failure, Rows

PATIENCE_S = 300  # only a hang takes this long
SIGN = re.compile(r'^\{"_op":"([+-])",')


@dataclass
class Trial:
    """One way's own folder, which keeps its job, its input and the commands that were run."""

    case: Case
    dice: Random
    binary: Path
    folder: Path

    def prepare(self, job: str, share: float = 1) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "job.sql").write_text(job)
        for table in self.case.tables:
            if table.name in self.case.relations:
                table.deliver(self.folder / "in", share)

    def start(self, arguments: str) -> subprocess.Popen[str]:
        limits = f"--threads {self.dice.choice([1, 2, 3, 7])} --memory {self.dice.choice(['16MiB', '16MiB', '1GiB'])}"
        command = [str(self.binary), *arguments.split(), *limits.split()]
        with (self.folder / "commands").open("a") as log:
            print(shlex.join(command), file=log)
        return subprocess.Popen(command, cwd=self.folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def finish(self, arguments: str) -> str:
        process = self.start(arguments)
        try:
            printed, errors = process.communicate(timeout=PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            raise Failure(f"`{arguments}` hangs") from None
        if process.returncode:
            raise Failure(f"`{arguments}` exits with {process.returncode}: {errors[-1500:].strip()}")
        return printed

    def written(self) -> Rows:
        files = (self.folder / "out").glob("v*/[!._]*")
        return Counter(line for file in files for line in file.read_text().split("\n") if line)


def replay(trial: Trial) -> Rows:
    trial.prepare(trial.case.job())
    trial.finish("replay job.sql --out out --format json")
    return trial.written()


def replay_shuffled(trial: Trial) -> Rows:
    """From one file for each table, in no order."""
    trial.prepare(trial.case.job())
    inputs = ""
    for table in trial.case.tables:
        if table.name in trial.case.relations:
            file = f"{table.name}.{trial.dice.choice(['json', 'parquet'])}"
            table.shuffle(trial.dice, trial.folder / file)
            inputs += f" --input {table.name}={file}"
    trial.finish(f"replay job.sql --out out --format json{inputs}")
    return trial.written()


def run_resumed(trial: Trial) -> Rows:
    """Files arrive in a watched folder, and the job stops and resumes between them. Results leave as changes."""
    job, printed = trial.case.job(watched=True, printed=True), ""
    if not any(result.may_wait for result in trial.case.results):
        for share in sorted(trial.dice.uniform(0.01, 1) for _ in range(trial.dice.randint(1, 2))):
            trial.prepare(job, share)
            printed += trial.finish("run job.sql --state state --until caught-up")
    trial.prepare(job)
    printed += trial.finish("run job.sql --state state --until drained")
    rows: Rows = Counter()
    for line in filter(None, printed.split("\n")):
        row, sign = SIGN.sub("{", line), SIGN.match(line)
        rows[row] += -1 if sign and sign[1] == "-" else 1
        if rows[row] < 0:
            raise Failure(f"a row was taken back that was not there: {row}")
    return +rows


def run_killed(trial: Trial) -> Rows:
    """The job is killed soon after a checkpoint, twice, and resumes. Results go to files."""
    trial.prepare(trial.case.job(watched=trial.dice.random() < 0.8))
    arguments = "run job.sql --state state --until drained"
    for _ in range(2):
        process, seen = trial.start(f"{arguments} --checkpoint-interval 1ms"), set[frozenset[Path]]()
        wanted, deadline = trial.dice.randint(2, 5), time.monotonic() + PATIENCE_S
        while process.poll() is None and len(seen) < wanted and time.monotonic() < deadline:
            seen.add(frozenset((trial.folder / "state" / "checkpoint" / "manifests").glob("*")))
            time.sleep(0.002)
        process.kill()
        _, errors = process.communicate()
        if process.returncode not in (0, -signal.SIGKILL):
            raise Failure(f"`{arguments}` exits with {process.returncode}: {errors[-1500:].strip()}")
    trial.finish(arguments)
    return trial.written()


def fresh(case: Case, seed: int, binary: Path, folder: Path) -> Trial:
    shutil.rmtree(folder, ignore_errors=True)
    return Trial(case, Random(f"{seed} {folder.name}"), binary, folder)
