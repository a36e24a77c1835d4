"""The code blocks of the manual, and the command line run in this process."""

import re
from pathlib import Path

from typer.testing import CliRunner

from graphtide_workers.cli import build_app

ROOT = Path(__file__).parents[2]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run_command(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result
