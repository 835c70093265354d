"""Reads log files. Every user can write to the directory, so nothing in it is trusted to be a log."""

from __future__ import annotations

import gzip
import json
import math
import os
import re
import stat
import zlib
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from .._output import UsageError
from .files import LogFile, Skipped, is_named_by_process

# As it was logged, with `time` in UTC, and with two more fields: `moment`, in seconds since 1970, and `fingerprint`,
# which is the same for every copy of the record.
Record = dict[str, Any]

MAX_LINE = 1 << 20
# A file that starts with this many bad lines is somebody's data set, and is not read to its end.
MAX_BAD_START = 100
RECORD_START = b'{"schema"'
GZIP_START = b"\x1f\x8b"
SEVERITIES = {"note": 0, "warning": 1, "error": 2}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(\.\d+)?(?:Z|([+-]\d\d):?(\d\d)?)", re.ASCII)
_INTEGERS = range(1 << 63)


def read(file: LogFile, skipped: Skipped) -> Iterator[Record]:
    return _read_named(file.path, skipped) if file.is_named else _read_found(file.path, skipped)


def _read_named(path: str, skipped: Skipped) -> Iterator[Record]:
    try:
        is_log = yield from _records(path, os.open(path, os.O_RDONLY), skipped, math.inf)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if not is_log:
        raise UsageError(f"{path}: not a gpushim log, which is JSON Lines in UTF-8, plain or packed by gzip")


def _read_found(path: str, skipped: Skipped) -> Iterator[Record]:
    try:
        # Its owner may have put a link or a FIFO in its place since it was listed.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            skipped.add_unusable(path, "not a regular file")
        elif not (yield from _records(path, descriptor, skipped, MAX_BAD_START)):
            skipped.add_unusable(path, "it holds no record")
    except OSError as error:
        skipped.add_unreadable(path, error.strerror)


def _records(path: str, descriptor: int, skipped: Skipped, patience: float) -> Generator[Record, None, bool]:
    """Returns whether the file is a log, as an empty one may be."""
    is_log, has_record, bad = False, False, 0
    with open(descriptor, "rb") as file:
        lines = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_START) else file
        try:
            while (is_log or bad < patience) and (line := lines.readline(MAX_LINE)):
                if record := _parse(line):
                    is_log = has_record = True
                    yield record
                elif not line.isspace():
                    is_log = is_log or line.startswith(RECORD_START)
                    bad += 1
        except EOFError:  # cut short, or still being packed
            is_log = True
            bad += 1
        except (zlib.error, gzip.BadGzipFile):
            skipped.add_unreadable(path, "its compressed data is damaged")
            return True
    if is_log and not has_record and is_named_by_process(path):
        skipped.add_unreadable(path, "it holds no whole record")
    elif is_log:
        skipped.lines += bad
    return is_log or not bad


def _parse(line: bytes) -> Record | None:
    try:
        record: Record = json.loads(line.removeprefix(BOM_UTF8).decode())
        if b"\\ud" in line.lower():  # half a surrogate pair cannot be printed
            json.dumps(record, ensure_ascii=False).encode(errors="surrogateescape")
        if not _is_record(record):
            return None
        record["time"], seconds = _in_utc(record["time"])
        record["moment"] = seconds + (record.get("microsecond") or 0) / 1e6
        record["fingerprint"] = _fingerprint(record)
        return record
    except (ValueError, OverflowError, RecursionError, KeyError, TypeError, AttributeError):
        return None


@lru_cache(maxsize=1024)
def _in_utc(time: str) -> tuple[str, float]:
    """In the core's form, and in seconds. Log collectors write the zone in other ways than Z."""
    parts = _TIME.fullmatch(time)
    if not parts:
        raise ValueError(time)
    whole, fraction, hours, minutes = parts.groups("")
    moment = datetime.fromisoformat(f"{whole}{hours or '+00'}:{minutes or '00'}").astimezone(timezone.utc)
    return f"{moment.replace(tzinfo=None).isoformat()}{fraction}Z", moment.timestamp() + float(fraction or 0)


def _fingerprint(record: Record) -> int:
    """Of its content, since a copy may have been written again with other spacing, or its fields in another order."""
    who = record["host"], record["pid"], record["rank"], launch_of(record), record["moment"]
    what = (record["code"], record["severity"], record["summary"]) if "code" in record else record["event"]
    return hash((who, what, repr(sorted(record["details"].items()))))


# One launch of a job's processes: its job, array task, restart and step. Any of them may be None.
Launch = tuple[Any, Any, Any, Any]


def launch_of(record: Record) -> Launch:
    return record["job"], record.get("array_task"), record.get("restart") or None, record.get("step")


def _is_record(record: Record) -> bool:
    """Later releases only add fields, codes and events, so unknown ones pass."""
    record.setdefault("rank", None)
    record.setdefault("job", None)
    if "code" in record:
        texts = record["code"], record["summary"], record["help"]
        if not (all(type(text) is str for text in texts) and record["severity"] in SEVERITIES):
            return False
    elif type(record["event"]) is not str:
        return False
    for name in ("rank", "microsecond", "array_task", "restart"):
        if (value := record.get(name)) is not None and not _is_count(value):
            return False
    for name in ("job", "step", "user", "program"):
        if (value := record.get(name)) is not None and type(value) is not str:
            return False
    return (
        _is_count(record["schema"])
        and _is_count(record["pid"])
        and type(record["host"]) is str
        and type(record.setdefault("details", {})) is dict
    )


def _is_count(value: object) -> bool:
    return type(value) is int and value in _INTEGERS
