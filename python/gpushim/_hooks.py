"""Wraps the hooks that show uncaught exceptions, to add findings. Every job loads this, so it imports little."""

from __future__ import annotations

import _thread
import sys

from . import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def install() -> None:
    _wrap(sys, "excepthook", lambda kind, error, traceback: error)
    if "threading" in sys.modules:
        _wrap(sys.modules["threading"], "excepthook", lambda args: args.exc_value)
    elif hasattr(_thread, "_excepthook"):  # where `threading`, a slow import, will take its hook from
        _wrap(_thread, "_excepthook", lambda args: args.exc_value)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None:
        _wrap(shell, "showtraceback", _shown_by_ipython, shows_notes=False)  # older releases leave notes out


def _shown_by_ipython(exc_tuple: Any = None, *_: object, **__: object) -> Any:
    return (exc_tuple or sys.exc_info())[1]


def _is_strict() -> bool:
    try:
        return bool(_core.configure([])["options"]["strict"] != "off")
    except Exception:  # the program's own exception must still be shown
        return False


def _add_notes(find_error: Callable[[], object]) -> list[str]:
    """Attaches the findings that explain the error, and returns those that it lacked."""
    try:
        error = find_error()
        # Not after Ctrl-C: an import that calls eval() would make Python forget to die of the signal.
        if not isinstance(error, Exception):
            return []
        from ._notes import attach, explain

        notes = explain(error)
        attach(error, notes)
    except Exception:  # out of memory, say, or shutting down; the host's exception is what matters
        return []
    return notes


def _wrap(owner: object, name: str, pick: Callable[..., Any], shows_notes: bool = sys.version_info >= (3, 11)) -> None:
    previous = getattr(owner, name, None)
    if previous is None:
        return

    def hook(*args: Any, **options: Any) -> Any:
        # Under GPUSHIM_STRICT the search for a cause may end the process, so the traceback must be out by then.
        if shows_notes and not _is_strict():
            _add_notes(lambda: pick(*args, **options))
            return previous(*args, **options)
        result = previous(*args, **options)
        notes = _add_notes(lambda: pick(*args, **options))
        if notes and sys.stderr is not None:
            print(*notes, sep="\n", file=sys.stderr)
        return result

    # Consoles, Trio and others behave differently if excepthook is not __excepthook__, so keep the two equal.
    if getattr(owner, f"__{name}__", None) is previous:
        setattr(owner, f"__{name}__", hook)
    setattr(owner, name, hook)
