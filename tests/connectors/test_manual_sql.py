"""Every SQL block in the docs is planned, and replayed if it reads only the tables of `schemas/manual.sql`."""

import re
import shutil
from pathlib import Path

import pytest

from manual import BLOCKS

SCHEMAS = Path(__file__).parent / "schemas"
DECLARED = re.compile(r"CREATE (?:TABLE|VIEW) (\w+)")
GIVEN = [statement for statement in (SCHEMAS / "manual.sql").read_text().split(";") if statement.strip()]


def given(without):
    """A view goes with the table that it reads."""
    kept = (
        each for each in GIVEN if not without & {*DECLARED.findall(each), *re.findall(r"(?:FROM|\(TABLE) (\w+)", each)}
    )
    return "".join(f"{statement};" for statement in kept)


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.language == "sql"], ids=str)
def test_a_block_of_sql_is_planned_and_gives_rows(job, block):
    shutil.copytree(SCHEMAS, job.folder, dirs_exist_ok=True)
    own, text = DECLARED.findall(block.text), block.text
    job.write("tables.sql", given(set(own)))
    if "INCLUDE" not in text:
        text = f"INCLUDE 'tables.sql';\n{text}"
    if "SELECT" not in text:
        text += f"SELECT * FROM {[*own, 'payments'][0]}"
    job.write("job.sql", text)
    sources = re.findall(r"^source \w+ \((.*)\)", job.command("explain", "job.sql").output, re.MULTILINE)
    if set(sources) == {"datagen"}:
        assert re.search(r" in, [1-9][\d,]* out", job.command("replay", "job.sql").log), job.log
