"""Watches a GPU job from inside. Import it before PyTorch, or anything else that uses CUDA."""

# Every job pays for this import, so all else, `typing` included, is loaded on first use.
from __future__ import annotations

import os

from . import _core, _hooks

__version__ = "0.1.0"

_CORE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib", "libgpushim.so")
if _core.attach(os.fsencode(_CORE)):
    _hooks.install()

_HOMES = {
    "CheckError": "records",
    "Finding": "records",
    "Report": "records",
    "Scan": "scanner",
    "ScannedFile": "scanner",
    "check": "live",
    "configure": "live",
    "findings": "live",
    "load": "loading",
    "report": "live",
    "scan": "scanner",
}
__all__ = [
    "CheckError",
    "Finding",
    "Report",
    "Scan",
    "ScannedFile",
    "check",
    "configure",
    "findings",
    "load",
    "report",
    "scan",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._live import check, configure, findings, report
    from ._loading import load
    from ._records import CheckError, Finding, Report
    from ._scanner import Scan, ScannedFile, scan
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'gpushim' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"._{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
