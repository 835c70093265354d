"""Chooses the findings that explain an exception. This runs for every uncaught one, so its imports wait for a match."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._records import Finding

MAX_NOTES = 5
MAX_LINKED_EXCEPTIONS = 64
MAX_MESSAGE = 1 << 14

# How frameworks word CUDA's errors. The bare word is not enough: it is also in paths and in "cuda:0".
CUDA_ERROR = (
    r"(?i:\bcu(?:da|blas|dnn|fft|rand|solver|sparse)\w*[ _:]+(?:\w+ )?(?:error|status_|failure|out of memory))"
    r"|\bcudaError|\bCU(?:DA)?[A-Za-z]*Error\b|\bNCCL error|\bnccl\w+Error|Triton Error \[CUDA\]"
    r"|no kernel image|invalid device function|NVIDIA driver|No CUDA GPUs|no CUDA-capable|initialize CUDA"
    r"|CUDA driver|initialize backend 'cuda'|RESOURCE_EXHAUSTED: Out of memory"
    r"|CUDA-capable device|error from cuda[A-Z]"
)
# Their messages quote the program's own names, which may be anything.
QUOTING_NAMES = (AttributeError, FileNotFoundError, KeyError, ModuleNotFoundError, NameError, SyntaxError)

# An error that names its kind is explained only by findings of that kind.
OUT_OF_MEMORY = r"out.of.memory|alloc_failed|MemoryAllocation"
KINDS = {
    r"kernel.image|invalid.?device.?function|no.?binary.?for.?gpu|(?<![a-z])ptx|named symbol|invalid.?image": {
        "no-kernel-image",
        "ptx-too-new",
        "jit-disabled",
        "invalid-image",
    },
    OUT_OF_MEMORY: {"gpu-memory-full", "retry-exhausted"},
}
# Notes, since programs probe for a GPU and recover from failed allocations all the time. One that did not
# recover is owed the cause.
FATAL_NOTES = {
    OUT_OF_MEMORY: {"gpu-memory-full", "retry-exhausted"},
    # The other errors that would have been retried, had retries been on.
    r"unknown.error|error_?unknown|busy or unavailable|devices?.?unavailable|OS call failed|operating.?system"
    r"|system.?not.?(?:ready|yet)|(?:\b|_|error)MPS|not.?initialized|initialization.?(?:error|failed)": {
        "retry-exhausted"
    },
    r"NVIDIA driver|driver version|InsufficientDriver|No CUDA GPUs|no CUDA-capable|no.?device|initialize backend": {
        "no-driver",
        "no-visible-device",
        "retry-exhausted",
    },
}
# Warnings that can explain any other error, or why nothing else does.
RELEVANT_WARNINGS = {"mixed-libraries", "late-attach"}


def explain(error: Exception) -> list[str]:
    """The notes that `error` lacks."""
    linked = list(_linked(error))
    related = [finding for each in linked for finding in _related(each)]
    # An error that quotes its cause gives the same finding again, with other evidence.
    found = {(each.code, each.summary, each.details.get("file")): each for each in related}
    shown = {note for each in linked for note in getattr(each, "__notes__", ())} if found else set()
    return [note for note in list(map(str, found.values()))[-MAX_NOTES:] if note not in shown]


def attach(error: object, notes: list[str]) -> None:
    if hasattr(error, "add_note"):
        for note in notes:
            error.add_note(note)


def _linked(error: Exception) -> Iterator[Exception]:
    """What a traceback shows: `error`, its causes, and a group's members."""
    queue: list[object] = [error]
    seen: set[int] = set()
    for each in queue:
        if not isinstance(each, Exception) or id(each) in seen or len(seen) == MAX_LINKED_EXCEPTIONS:
            continue
        seen.add(id(each))
        yield each
        queue.append(each.__cause__ if each.__suppress_context__ else each.__context__)
        if any(kind.__name__ == "BaseExceptionGroup" for kind in type(each).__mro__):
            queue.extend(getattr(each, "exceptions", ()))


def _related(error: Exception) -> list[Finding]:
    message = str(error)[:MAX_MESSAGE]
    # Of any type, since frameworks raise the loader's words again as their own.
    if re.search(r"\.so(\.\d+)*: ", message) and (causes := _about_load(message, _asked_for(error, message))):
        return causes
    if isinstance(error, QUOTING_NAMES) or type(error).__module__ == "gpushim":
        return []
    text = f"{type(error).__name__} {message}"
    return _about_cuda(text) if re.search(CUDA_ERROR, text) else []


def _asked_for(error: Exception, message: str) -> str | None:
    """The library whose load failed, which the loader does not name when a dependency is missing."""
    for each in _linked(error):
        if str(each)[:MAX_MESSAGE] not in message:
            continue
        if isinstance(path := getattr(each, "path", None), str):
            return path
        trace = each.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        if trace and trace.tb_frame.f_globals.get("__name__") == "ctypes":
            name = trace.tb_frame.f_locals.get("name")
            if isinstance(name, (str, bytes, os.PathLike)):
                return os.fsdecode(name)
    by_cffi = re.search(r"cannot load library '(.+?)': ", message)
    return by_cffi[1] if by_cffi else None


def _about_load(message: str, path: str | None) -> list[Finding]:
    from . import _tools
    from ._calls import this_python
    from ._live import report
    from ._records import Finding

    cause = _tools.explain_load_error(this_python(), message, path)
    if cause is None or _tools.ignores(report().options["ignore"], cause["code"], cause["details"].get("file", "")):
        return []
    return [Finding.from_dict(cause)]


def _about_cuda(text: str) -> list[Finding]:
    from . import _tools
    from ._live import report

    now = report()
    owed = {code for pattern, codes in FATAL_NOTES.items() if re.search(pattern, text, re.IGNORECASE) for code in codes}
    owed = {code for code in owed if not _tools.ignores(now.options["ignore"], code, "")}
    loud = [finding for finding in now.findings if finding.severity != "note" or finding.code in owed]
    for pattern, codes in KINDS.items():
        if re.search(pattern, text, re.IGNORECASE):
            return [each for each in loud if each.code in codes] or [
                each for each in loud if each.code == "late-attach"
            ]
    return [finding for finding in loud if finding.severity == "error" or finding.code in RELEVANT_WARNINGS | owed]
