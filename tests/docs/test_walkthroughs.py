"""Follow pages as a reader would: save the files, type the commands and run the Python."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)```", re.DOTALL)
SAVE = re.compile(r"as `(\S+)`:$")
REPLACE = re.compile(r"Replace the line for `(\w+)` in `(\S+)`:$")
PROGRAMS = {"python": [sys.executable], "plb": [sys.executable, "-c", "from plb_cli.main import main; main()"]}


def masked(line):
    """A table's figures, and so its widths, depend on the noise. Sentences must match as printed."""
    if "  " not in line.strip():
        return line.strip()
    return " ".join(re.sub(r"-?\d[\d.]*", "#", re.sub(r"--+", "--", line)).split())


def missing_lines(shown, printed):
    """A page may leave lines out, but not change or reorder them."""
    lines = map(masked, printed.splitlines())
    return [line for line in shown.splitlines() if line and masked(line) not in lines]


def run(words):
    return subprocess.run(
        [*PROGRAMS[words[0]], *words[1:]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    )


def type_commands(session):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$\n].*\n|\n)*)", session, re.MULTILINE):
        done = run(shlex.split(command))
        assert (done.returncode != 0) == shown.startswith("Error:"), f"{command}\n{done.stdout}"
        assert not missing_lines(shown, done.stdout), f"{command}\n{done.stdout}"


def follow(lead, language, body):
    if saved := SAVE.search(lead):
        Path(saved[1]).write_text(body)
    elif edit := REPLACE.search(lead):
        file = Path(edit[2])
        text, count = re.subn(rf"^ *{edit[1]}:.*\n", body, file.read_text(), flags=re.MULTILINE)
        assert count == 1
        file.write_text(text)
    elif language == "console":
        type_commands(body)
    elif language == "python":
        done = run(["python", "-c", body])
        assert done.returncode == 0, done.stdout
    else:
        assert language == "sh", "Only the commands that install and test the project are left out."


@pytest.mark.parametrize(
    ("page", "needs_clone"),
    [("README.md", True), ("docs/tutorial.md", False), ("docs/commands.md", False), ("docs/releases.md", False)],
)
def test_page_works_as_printed(page, needs_clone, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT if needs_clone else tmp_path)
    text = (ROOT / page).read_text()
    blocks = BLOCK.findall(text)
    assert 2 * len(blocks) == text.count("```") > 0
    for block in blocks:
        follow(*block)


def test_masking_hides_noise_and_nothing_else():
    printed = "ward    n\n----  ---\nEast  120\nepsilon 3 is left."
    assert not missing_lines("ward   n\n----  --\nEast  98\nepsilon 3 is left.", printed)
    assert missing_lines("West  98", printed)
    assert missing_lines("epsilon 2 is left.", printed)
    assert missing_lines("East  98\nward  n", printed)
