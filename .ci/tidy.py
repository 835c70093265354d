#!/usr/bin/env python3
"""Runs clang-tidy on every C and C++ file. `.ci/lint` configures build/tidy for it.

Most of clang-tidy's time goes on matching its checks against the standard library's headers. So the files that the
build compiles as a group are checked as one. They are joined, not included, since some checks skip included files.
Each is also parsed alone, to show that it includes what it needs, and for the checks whose answer a group can change.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# In a group, one file's use or declaration of a name would count for another's.
PER_FILE_CHECKS = [
    "bugprone-forward-declaration-namespace",
    "misc-unused-alias-decls",
    "misc-unused-using-decls",
    "readability-redundant-declaration",
]


def tidy(file: Path, flags: Sequence[str], checks: str = "") -> str:
    """What clang-tidy says if it fails, and otherwise nothing."""
    command = ["clang-tidy-14", "--quiet", f"--checks={checks}", file, "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}clang-tidy failed on {file}\n" if done.returncode else ""


def tidy_group(joined: Path, flags: Sequence[str], files: Sequence[Path]) -> str:
    lines = [(file, *line) for file in files for line in enumerate(file.read_text().splitlines(), 1)]
    joined.write_text("".join(f"{text}\n" for _, _, text in lines))
    # Outside csrc/, a file includes the headers beside it by their bare names.
    beside = {f"-iquote{file.parent}" for file in files if not file.is_relative_to(ROOT / "csrc")}
    said = tidy(joined, [*flags, *beside], ",".join(f"-{check}" for check in PER_FILE_CHECKS))
    return re.sub(rf"{re.escape(str(joined))}:(\d+)", lambda place: "{}:{}".format(*lines[int(place[1]) - 1]), said)


def main() -> int:
    listed = subprocess.check_output(["git", "ls-files", "*.c", "*.cpp"], cwd=ROOT, text=True).splitlines()
    # Fixtures are not in the build, and keep these flags.
    plain = {".c": [f"-I{ROOT}/csrc/include"], ".cpp": ["-std=c++20", f"-I{ROOT}/csrc", f"-I{ROOT}/csrc/include"]}
    alone = {ROOT / name: plain[Path(name).suffix] for name in listed}
    groups, members = [], []
    for entry in json.loads((ROOT / "build/tidy/compile_commands.json").read_text()):
        source, words = Path(entry["file"]), shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        is_group = source.parent.name == "Unity"
        files = list(map(Path, re.findall(r'#include "(.*)"', source.read_text()))) if is_group else [source]
        if len(files) == 1:
            alone[files[0]] = flags
            continue
        groups.append((tidy_group, source.with_suffix(".joined.cpp"), flags, files))
        for file in files:
            alone.pop(file, None)
            members.append((tidy, file, flags, ",".join(["-*", *PER_FILE_CHECKS])))

    jobs = [*groups, *((tidy, *each) for each in alone.items()), *members]  # the longest first
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(lambda job: job[0](*job[1:]), jobs))
    print(complaints or f"clang-tidy passed {len(alone) + len(members)} files")
    return bool(complaints)


if __name__ == "__main__":
    sys.exit(main())
