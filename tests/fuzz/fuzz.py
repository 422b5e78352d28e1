"""Runs random jobs on random data, and compares every way of running them, and DuckDB.

A seed decides the job, the data and the limits of each run. A failure is narrowed to one view, and leaves a
folder with that job, its input and the commands that were run.
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import modes
from case import Case, draw_case
from compare import Failure, check_close, check_identical


def failure_of(case: Case, seed: int, binary: Path, folder: Path) -> str | None:
    trial = modes.fresh(case, seed, binary, folder / "replay")
    try:
        want = modes.replay(trial)
        for view in case.comparable:
            rows = Counter({row: count for row, count in want.items() if f'"result":"{view.name}"' in row})
            check_close(view, case.oracle.table(view.name).fetchall(), rows)
        for mode in (modes.run_resumed, modes.run_killed if seed % 2 else modes.replay_shuffled):
            trial = modes.fresh(case, seed, binary, folder / mode.__name__)
            check_identical(want, mode(trial))
    except Failure as failure:
        return f"{failure}\n\nIn {trial.folder}, job.sql:\n\n{(trial.folder / 'job.sql').read_text()}"
    return None


def check(options: argparse.Namespace, seed: int) -> Counter[str]:
    case, folder = draw_case(seed, options.rows), Path(tempfile.mkdtemp(prefix=f"samestream-fuzz-{seed}-"))
    if failure := failure_of(case, seed, options.bin, folder / "whole"):
        alone = (replace(case, results=[view]) for view in case.relations.values() if view.query)
        failure = next(filter(None, (failure_of(each, seed, options.bin, folder / "alone") for each in alone)), failure)
        rows = f" --rows {options.rows}" if options.rows else ""
        print(f"FAILED --seed {seed} --jobs 1{rows}: {failure}", flush=True)
    else:
        shutil.rmtree(folder)
    return Counter(results=len(case.results), compared=len(case.comparable), failed=int(failure is not None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", type=lambda path: Path(path).resolve(), required=True, help="the samestream binary")
    parser.add_argument("--seed", type=int, default=1, help="of the first job; the next has the next")
    parser.add_argument("--jobs", type=int, default=30)
    parser.add_argument("--rows", type=int, help="in the largest table [default: up to 600]")
    parser.add_argument("--workers", type=int, help="jobs at once [default: one for each core]")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers) as pool:
        seeds = range(options.seed, options.seed + options.jobs)
        total = sum(pool.map(partial(check, options), seeds), Counter[str]())
    print(
        f"{total['failed']} of {options.jobs} random jobs failed; they have {total['results']} results, "
        f"of which DuckDB can compute {total['compared']}"
    )
    sys.exit(1 if total["failed"] else 0)


if __name__ == "__main__":
    main()
