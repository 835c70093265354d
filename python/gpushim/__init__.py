"""Watches a GPU job from inside. Import it before PyTorch, or anything else that uses CUDA."""

# Every job pays for this import, so everything else, even `typing`, is imported on first use.
from __future__ import annotations

import os
import sys

from . import _core, _hooks

__version__ = "0.2.0"

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_CORE = os.path.join(_PACKAGE, "lib", "libgpushim.so")


def _is_the_command() -> bool:
    """Options such as GPUSHIM_STRICT are for jobs, so `python -m gpushim` does not run under the core."""
    program = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    if program != "-m":  # which it is while Python looks for the module
        return program == "gpushim-python"
    importer = sys._getframe(2)
    while importer.f_back and "importlib" in importer.f_code.co_filename:
        importer = importer.f_back
    return importer.f_globals.get("__name__") == "runpy"


if not _is_the_command():
    _settings = _core.attach(os.fsencode(_CORE))
    os.environ.update(_settings["environment"])
    if _settings["enabled"]:
        _hooks.install()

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
    from ._calls import load, scan
    from ._live import check, configure, findings, report
    from ._records import CheckError, Finding, Report, Scan, ScannedFile
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gpushim' has no attribute {name!r}")
        from importlib import import_module

        modules = (import_module(home, __name__) for home in ("._records", "._live", "._calls"))  # the lightest first
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
