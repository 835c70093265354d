"""Reads log files. Every user can write to the directory, so nothing in it is trusted to be a log."""

from __future__ import annotations

import json
import math
import os
import re
import stat
from codecs import BOM_UTF8
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._output import UsageError

Record = dict[str, Any]

MAX_LINE = 1 << 20
# A file that starts with this many bad lines is somebody's data set, and is not read to its end.
MAX_BAD_START = 100
RECORD_START = b'{"schema"'
SEVERITIES = {"note": 0, "warning": 1, "error": 2}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", re.ASCII)
_INTEGERS = range(1 << 63)


@dataclass
class Skipped:
    lines: int = 0  # torn or damaged, in files that are logs
    files: int = 0  # not logs
    unreadable: int = 0  # files and directories


def read(paths: Sequence[str], skipped: Skipped) -> Iterator[Iterator[Record]]:
    """The records of each file in turn. A file named in `paths` may have any name, and may be a pipe."""
    # A walk follows no link, so it meets a named path under this spelling, and leaves it to its own turn.
    named = {os.path.realpath(path): path for path in paths}
    for real, path in named.items():
        try:
            if os.path.isdir(path):
                os.scandir(path).close()
                yield from (_read_found(each, skipped) for each in _walk(real, named, skipped))
            else:
                yield _read_named(path, skipped)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None


def _walk(root: str, named: Container[str], skipped: Skipped) -> Iterator[str]:
    folders = [root]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.path in named:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.name.endswith(".jsonl") and entry.is_file(follow_symlinks=False):
                        yield entry.path
                    else:
                        skipped.files += 1
        except OSError:
            skipped.unreadable += 1


def _read_named(path: str, skipped: Skipped) -> Iterator[Record]:
    foreign = skipped.files
    try:
        yield from _records(os.open(path, os.O_RDONLY), skipped, math.inf)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if skipped.files > foreign:
        raise UsageError(f"{path}: not a gpushim log; if it is compressed, unpack it first")


def _read_found(path: str, skipped: Skipped) -> Iterator[Record]:
    try:
        # Its owner may have put a link or a FIFO in its place since it was listed.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            yield from _records(descriptor, skipped, MAX_BAD_START)
        else:
            os.close(descriptor)
            skipped.files += 1
    except OSError:
        skipped.unreadable += 1


def _records(descriptor: int, skipped: Skipped, patience: float) -> Iterator[Record]:
    is_log, bad = False, 0
    with open(descriptor, "rb") as file:
        while (is_log or bad < patience) and (line := file.readline(MAX_LINE)):
            if record := _parse(line):
                is_log = True
                yield record
            elif not line.isspace():
                is_log = is_log or line.startswith(RECORD_START)
                bad += 1
    if is_log:
        skipped.lines += bad
    elif bad:
        skipped.files += 1


def _parse(line: bytes) -> Record | None:
    try:
        record: Record = json.loads(line.removeprefix(BOM_UTF8).decode())
        if b"\\ud" in line.lower():  # half a surrogate pair cannot be printed
            json.dumps(record, ensure_ascii=False).encode(errors="surrogateescape")
        return record if _is_record(record) else None
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        return None


def _is_record(record: Record) -> bool:
    """Later releases only add fields, codes and events, so unknown ones pass."""
    rank, job, details = (
        record.setdefault("rank", None),
        record.setdefault("job", None),
        record.setdefault("details", {}),
    )
    if "code" in record:
        texts = record["code"], record["summary"], record["help"]
        if not (all(type(text) is str for text in texts) and record["severity"] in SEVERITIES):
            return False
    elif type(record["event"]) is not str:
        return False
    return (
        _is_count(record["schema"])
        and _is_count(record["pid"])
        and (rank is None or _is_count(rank))
        and (job is None or type(job) is str)
        and type(record["host"]) is str
        and type(details) is dict
        and _TIME.fullmatch(record["time"]) is not None
    )


def _is_count(value: object) -> bool:
    return type(value) is int and value in _INTEGERS
