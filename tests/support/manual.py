"""Runs the manual's console blocks, and checks what they show against what is printed."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from .process import EXECUTABLE, ROOT, run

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


def shell(command, folder, **variables):
    """What `command` prints, with `folder` taken for the root directory."""
    path = os.pathsep.join(
        [str(EXECUTABLE.parent), str(Path(sys.executable).parent), variables.pop("PATH", os.environ["PATH"])]
    )
    result = run("bash", "-c", f"exec 2>&1; {command}", cwd=folder, PATH=path, **{"GPUSHIM_LOG": None, **variables})
    return re.sub(r"(?m)^job 9001: ", "", result.stdout.replace(str(folder), ""))


def check_console(block, folder, **variables):
    """Each line under a command must be printed, in that order. An ellipsis stands for any text."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
        output = shell(re.sub(r"(?<= )/(?=venv|opt|shared)", f"{folder}/", command), folder, **variables)
        printed = iter(output.splitlines())
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert line.strip() in ("", "…") or any(re.fullmatch(pattern, each) for each in printed), (
                f"{line}\n{output}"
            )
