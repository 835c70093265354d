"""Runs the manual's console blocks, and checks what they show against what is printed."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from .process import COMMAND, ROOT, run
from .toolchain import script

# The headings whose output comes from real frameworks on a real GPU.
ON_A_GPU = ["gpushim", "See that it is on", "Find the line behind a fault", "Kernel faults and hangs"]


@dataclass
class Block:
    page: str
    heading: str
    language: str
    text: str


def blocks_of(page):
    heading, found = "", []
    for match in re.finditer(
        r"^#+ ([^\n]*)$|^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    ):
        heading = match[1] or heading
        if match[3]:
            found.append(Block(page, heading, match[2], match[3]))
    return found


def shell(commands, folder, **variables):
    """Runs them in `folder`, whose bin/ may hold stand-ins for other programs."""
    script(folder / "bin/gpushim", f'exec "{COMMAND[0]}" "$@"')
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    return run("sh", "-ec", commands, cwd=folder, PATH=path, **variables)


def check_sample(sample, output):
    """Each line of `sample` must be printed, in that order. An ellipsis stands for any text."""
    printed = iter(output.splitlines())
    for line in sample.splitlines():
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert line.strip() in ("", "…") or any(re.fullmatch(pattern, each) for each in printed), f"{line}\n{output}"


def check_console(text, folder, **variables):
    """`folder` stands for the root directory. Returns the last command's result."""
    for command, sample in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        result = shell(re.sub(r"(?<= )/(?=venv|opt|shared)", f"{folder}/", command), folder, **variables)
        # Other tests' processes make `locate --all` name the job.
        check_sample(sample, (result.stdout + result.stderr).replace(str(folder), "").replace("job 9001: ", ""))
    return result
