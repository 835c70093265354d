from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import _offline
from .._libraries import process_with, tidy
from .._output import new_finding
from .._records import Finding


@dataclass
class Failure:
    words: str  # the loader's
    path: str | None  # the library that was asked for

    @cached_property
    def files(self) -> list[str]:
        """What the process would have held had the load worked."""
        return process_with(self.path)

    def locate(self, file: str) -> str:
        """A file that the loader names, which stands for the load when `path` is not known."""
        file = file[file.index(" /") + 1 :] if " /" in file and not os.path.exists(file) else file
        file = tidy(file) if "/" in file else file
        if self.path is None or not os.path.isfile(self.path):
            self.path = file
        return file

    def finding(self, code: str, file: str | None, summary: str, help: str, **details: Any) -> Finding:
        package = _offline.library_package(file) if file else None
        return new_finding(code, "error", summary, help, file=file, package=package, evidence=self.words, **details)
