"""Runs the commands of docs/tutorial.md, and compares what they print with what it shows."""

import re
import shutil
import textwrap
from pathlib import Path

from profiles import ROOT, run

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
OF_THE_MACHINE = re.compile(r" · target \S+|^(Resident|Untracked:) .*|, (about|under) \d+% of a step", re.MULTILINE)


def assert_shows(shown, printed):
    """A line of `...` stands for any lines. All others must be printed as they are, and in order."""
    lines = OF_THE_MACHINE.sub("", shown).splitlines(keepends=True)
    pattern = "".join(r"(?:.*\n)*?" if line == "...\n" else re.escape(line) for line in lines)
    assert re.fullmatch(pattern, OF_THE_MACHINE.sub("", printed)), (
        f"It shows:\n{shown}\nBut this is printed:\n{printed}"
    )


def test_the_commands_print_what_the_tutorial_shows():
    shutil.copy(ROOT / "examples/pytorch/train.py", ".")
    blocks = FENCED.findall(TUTORIAL)
    assert {language for language, _ in blocks} == {"sh", "text", "python"}
    for language, text in blocks:
        if language == "sh":
            printed = [run("sh", "-c", command).stdout for command in text.splitlines()][-1]
        elif language == "python":
            assert text in printed
            script, line = Path("train.py"), "AdamW(model.parameters())\n"
            script.write_text(script.read_text().replace(line, line + textwrap.indent(text, "    ")))
        else:
            assert_shows(text, printed)
    for page in ("before.html", "after.html"):
        assert "Net.blocks.3.mlp" in Path(page).read_text()


def test_the_sizes_in_the_prose_are_in_the_output():
    shown = "".join(text for language, text in FENCED.findall(TUTORIAL) if language == "text")
    quoted = {f"{float(size):.1f}" for size in re.findall(r"([\d.]+)\sMiB", FENCED.sub("", TUTORIAL))}
    assert quoted
    assert quoted <= set(re.findall(r"\d+\.\d", OF_THE_MACHINE.sub("", shown)))


def test_the_readme_quotes_the_tutorials_report():
    (quoted,) = [text for language, text in FENCED.findall((ROOT / "README.md").read_text()) if language == "text"]
    assert [line for line in quoted.splitlines() if line not in TUTORIAL.splitlines()] == []
