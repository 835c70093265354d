"""Turns the dynamic loader's complaint into a finding that names the cause."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from .. import _offline
from .._libraries import tidy, trace
from .._records import Finding
from .failure import Failure
from .library import missing_library
from .symbol import missing_symbol
from .tls import static_tls
from .version import missing_version

# glibc's messages. Each is searched for within a line, as frameworks wrap them in words of their own.
_FILE = r"(?:^|: |\s(?=/))(?P<file>(?:(?!: ).)+)"
_CAUSES: list[tuple[str, Callable[..., Finding]]] = [
    (r"(?P<name>/(?:(?!: ).)+|[^\s:'\"]+): cannot open shared object file: No such file", missing_library),
    (_FILE + r": version [`'](?P<version>[^']+)' not found \(required by (?P<user>.+)\)", missing_version),
    (_FILE + r": undefined symbol: (?P<symbol>[\w.$]*\w)", missing_symbol),
    (_FILE + r": symbol (?P<symbol>[\w.$]+),? version \S+ not defined in file", missing_symbol),
    (_FILE + r": cannot allocate memory in static TLS block", static_tls),
]
MAX_LINE = 8192


def explain_load_error(message: str, path: str | None) -> list[Finding]:
    """Call it in the process that failed to load `path`, since what is loaded there is part of the cause.

    The list is empty when `message` is not one of the loader's that has a code.
    """
    for line in message.splitlines():
        for pattern, explain in _CAUSES:
            if len(line) <= MAX_LINE and (match := re.search(pattern, line)):
                return [explain(Failure(line.strip(), path and _resolve(path)), **match.groupdict())]
    return []


def _resolve(name: str) -> str:
    """The file that dlopen takes for `name`, or else `name`, as the loader's message has it."""
    if "/" in name:
        return tidy(name) if os.path.isfile(name) else name
    return trace(_offline.__file__, [name]).found.get(name, name)
