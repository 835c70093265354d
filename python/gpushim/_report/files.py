"""Finds the log files under the paths that were given."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._output import UsageError

# Rotation adds a number or a date, and then .gz.
_LOG_NAME = re.compile(r"(.*)\.jsonl(?:[._-][\d._-]+)?(?:\.gz)?", re.DOTALL)
_OF_ONE_PROCESS = re.compile(r"-\d+-\d+$")
_NAME_FROM_PROCESS = re.compile(r"-\d+-\d{10,}\.jsonl")
# In seconds. A file's time comes from the file server's clock, and its records' times from the node's.
CLOCK_ERROR = 15 * 60
# Reproducible archives and images set every file's time to 1970 or 1980, which says nothing of its records.
FIRST_REAL_TIME = 10**9


@dataclass
class Skipped:
    lines: int = 0  # torn or damaged, in files that are logs
    files: int = 0  # not logs
    unreadable: int = 0  # logs, and directories
    example: str = ""  # the first of those, and why

    def add_unreadable(self, path: str, why: str | None) -> None:
        self.unreadable += 1
        self.example = self.example or f"{path} ({why})"

    def add_unusable(self, path: str, why: str) -> None:
        """For a file that gave no record. It is somebody else's, unless it is named as a process names its log."""
        if is_named_by_process(path):
            self.add_unreadable(path, why)
        else:
            self.files += 1

    def counts(self) -> dict[str, int]:
        return {"lines": self.lines, "files": self.files, "unreadable": self.unreadable}


def is_named_by_process(path: str) -> bool:
    return bool(_NAME_FROM_PROCESS.search(os.path.basename(path)))


class LogFile(NamedTuple):
    path: str
    is_named: bool  # by the user, so it may have any name, and may be a pipe


def find_logs(paths: Sequence[str], since: float, skipped: Skipped) -> Iterator[list[LogFile]]:
    """Each log, as the files into which it was rotated or copied. Those last written before `since` may be left out."""
    # By real path, so that a walk can recognise a path that was also named, and not read it twice.
    named = {os.path.realpath(path): path for path in paths}
    logs: defaultdict[str, list[LogFile]] = defaultdict(list)
    for real, path in named.items():
        try:
            if os.path.isdir(path):
                os.scandir(path).close()
                for stem, found in _walk(real, named, since - CLOCK_ERROR, skipped):
                    logs[stem].append(LogFile(found, False))
            else:
                os.stat(path)
                name = _LOG_NAME.fullmatch(os.path.basename(path))
                logs[name[1] if name else path].append(LogFile(path, True))
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
    # A process's own log comes first, since a joined copy may have been made before the process ended.
    for stem in sorted(sorted(logs), key=lambda stem: not _OF_ONE_PROCESS.search(stem)):
        yield sorted(logs.pop(stem))


def _walk(root: str, named: Collection[str], oldest: float, skipped: Skipped) -> Iterator[tuple[str, str]]:
    folders = [root]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.path in named or entry.name == "lost+found":  # which only root may read
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.is_symlink() and _is_other_directory(entry.path, named):
                        skipped.add_unreadable(entry.path, "a link to a directory is followed only if it is named")
                    elif oldest > FIRST_REAL_TIME and ".jsonl" in entry.name and _is_older(entry, oldest):
                        continue
                    elif not entry.is_file(follow_symlinks=False):
                        skipped.add_unusable(entry.path, "not a regular file")
                    elif name := _LOG_NAME.fullmatch(entry.name):
                        yield name[1], entry.path
                    else:
                        skipped.add_unusable(entry.path, "only plain and gzip files are read")
        except OSError as error:
            skipped.add_unreadable(folder, error.strerror)


def _is_other_directory(link: str, named: Collection[str]) -> bool:
    """Whether it links to a directory outside all of the named ones."""
    real = os.path.realpath(link)
    return os.path.isdir(real) and all(os.path.commonpath([real, folder]) != folder for folder in named)


def _is_older(entry: os.DirEntry[str], oldest: float) -> bool:
    """By its modification time, not the time in its name: a job that began last week may have failed just now."""
    try:
        return FIRST_REAL_TIME < entry.stat(follow_symlinks=False).st_mtime < oldest
    except OSError:
        return False  # opening it will fail too, and be counted
