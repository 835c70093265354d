"""The environment in which a child process has the core."""

from __future__ import annotations

import os
from collections.abc import Mapping

from . import _CORE, _offline
from ._output import UsageError

SELFTEST_FILES = os.path.join(os.path.dirname(_CORE), "selftest")


def preloadable(path: str) -> str:
    """`path`, or a private link to it where LD_PRELOAD could not hold it."""
    try:
        return _offline.preloadable(path)
    except ValueError as error:
        raise UsageError(str(error)) from None


def core_path() -> str:
    return preloadable(_CORE)


def with_core(environment: Mapping[str, str]) -> dict[str, str]:
    return {**environment, "LD_PRELOAD": _offline.with_core(environment.get("LD_PRELOAD", ""), core_path())}


def without_core(environment: Mapping[str, str]) -> dict[str, str]:
    return {**environment, "LD_PRELOAD": _offline.without_core(environment.get("LD_PRELOAD", ""), _CORE)}
