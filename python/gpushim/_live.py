"""The four calls into this process's core."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Union

from . import _core
from ._records import CheckError, Finding, Report

Setting = Union[str, bool, float, timedelta, "os.PathLike[str]", Iterable[str], None]


def findings() -> list[Finding]:
    """The findings so far, notes included, oldest first."""
    return [Finding.from_dict(record) for record in _core.findings()]


def report() -> Report:
    """The findings, with coverage, driver, devices, kernel images and allocator."""
    record = _core.report()
    record["findings"] = [Finding.from_dict(finding) for finding in record["findings"]]
    return Report.from_dict(record)


def check() -> None:
    """Raises CheckError if an `error` finding or a failed launch has arisen since the last check."""
    errors = [Finding.from_dict(record) for record in _core.check()]
    if errors:
        raise CheckError(errors)


def configure(**options: Setting) -> None:
    """Sets options by the names of their flags: retry, heal, locate, strict, print, format, ignore and log.

    None restores a default. `children=True` also passes the preload and the options to processes started later.
    A bad name or value raises ValueError, and nothing is changed.
    """
    settings = [text for name, value in options.items() for text in (name, _spell(name, value))]
    answer = _core.configure([os.fsencode(text) for text in settings])
    if "error" in answer:
        raise ValueError(answer["error"])
    os.environ.update(answer["environment"])


def _spell(name: str, value: Setting) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, (int, float)):
        return f"{value:f}".rstrip("0").rstrip(".")
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    try:
        return ",".join(value)
    except TypeError:
        raise TypeError(f"{name} takes a string, a number, a bool or a list of strings, not {value!r}") from None
