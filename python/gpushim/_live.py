"""The four calls into this process's core."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Union

from . import _core
from ._records import CheckError, Finding, Report

Setting = Union[str, bool, float, "os.PathLike[str]", Iterable[str], None]


def findings() -> list[Finding]:
    """The findings so far, notes included, oldest first."""
    return [Finding.from_dict(record) for record in _core.findings()]


def report() -> Report:
    """The findings, with coverage, driver, devices, kernel images and allocator."""
    record = _core.report()
    record["findings"] = [Finding.from_dict(finding) for finding in record["findings"]]
    return Report.from_dict(record)


def check() -> None:
    """Raises CheckError if an `error` finding has arisen since the last check."""
    errors = [Finding.from_dict(record) for record in _core.check()]
    if errors:
        raise CheckError(errors)


def configure(**options: Setting) -> None:
    """Sets options by the names of their flags: retry, heal, strict, print, format, ignore and log.

    None restores a default. `children=True` also passes the preload and the options to processes started later.
    A bad name or value raises ValueError, and nothing is changed.
    """
    answer = _core.configure([os.fsencode(text) for name, value in options.items() for text in (name, _spell(value))])
    if "error" in answer:
        raise ValueError(answer["error"])
    os.environ.update(answer["environment"])


def _spell(value: Setting) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, (int, float)):
        return f"{value:f}".rstrip("0").rstrip(".")
    if isinstance(value, (str, os.PathLike)):
        return os.fspath(value)
    return ",".join(value)
