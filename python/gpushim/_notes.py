"""Chooses the findings that explain an exception. This runs for every uncaught one, so its imports wait for a match."""

from __future__ import annotations

import os
import re
import sys

from . import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._records import Finding

MAX_NOTES = 5
MAX_LINKED_EXCEPTIONS = 64
MAX_MESSAGE = 1 << 14

# These exceptions quote the program's own names, which may be anything.
QUOTING_NAMES = (AttributeError, FileNotFoundError, KeyError, ModuleNotFoundError, NameError, SyntaxError)

# The patterns below are matched against _words(), so that one of them covers "no CUDA-capable device",
# CUDA_ERROR_NO_DEVICE and cudaErrorNoDevice.

GPU = r"(?:cuda|gpus?|nvidia)"
# Findings that are recorded when CUDA does not start. Those that are always errors need no listing.
NO_START = {"no-driver", "no-visible-device", "retry-exhausted"}
BAD_IMAGE = {"no-kernel-image", "ptx-too-new", "jit-disabled", "invalid-image", "driver-too-old"}


class Event:
    """A kind of failure that an exception can report, and the findings that explain it. Those are shown even if they
    are only notes: they were recorded quietly in case the program recovered, but it did not."""

    def __init__(
        self, findings: set[str], errors: tuple[int, ...], plain: str, vague: str = "", *, exclusive: bool = False
    ) -> None:
        self.findings = findings
        self.errors = errors  # the driver's codes for it, which some libraries give with no words
        self.plain = plain  # words that can only be about a GPU
        self.vague = vague  # words that count only within an error of CUDA's
        self.exclusive = exclusive  # no other finding explains it

    def is_reported_in(self, words: str) -> bool:
        if re.search(self.plain, words):
            return True
        reported = _error_numbers(words).intersection(self.errors) or (self.vague and re.search(self.vague, words))
        return bool(reported and _is_cuda_error(words))


EVENTS = (
    Event(
        BAD_IMAGE,
        (200, 209, 218, 221, 222, 223, 227),
        r"no kernel image|kernel image is invalid|invalid device function|no binary for gpu|\bptx (?:jit|was compiled)",
        r"kernel image|\bptx|named symbol|invalid image",
        exclusive=True,
    ),
    Event(
        {"gpu-memory-full", "retry-exhausted", "start-failed"},
        (2,),
        rf"^(?=.*\b{GPU}\b).*\b(?:out of memory|oom)\b|out of (?:{GPU}|device) memory",
        r"out of memory|alloc(?:ation)? failed|memory allocation",
        exclusive=True,
    ),
    Event(
        {"invalid-device", "no-visible-device"},
        (101,),
        r"invalid device ordinal",
        r"invalid device\b(?! (?:function|pointer|context|symbol))",
        exclusive=True,
    ),
    Event(
        {"fabric-error", "retry-exhausted"},
        (401, 802, 919),
        r"system not yet initiali[sz]ed",
        # NCCL gives no code unless its debugging is on.
        r"system not ready|present state|\b(?:fabric|multicast|nvls)\b|^(?!.*cuda failure).*unhandled cuda error",
    ),
    Event(
        NO_START,
        (3, 35, 46, 100, 304, 805, 806, 807, 808, 809, 999),
        rf"\bno (?:\w+ ){{0,2}}{GPU} (?:\w+ ){{0,2}}(?:devices?|gpus?|drivers?|found|detected|available)\b"
        rf"|\b{GPU} (?:\w+ ){{0,3}}(?:not available|unavailable|not found|not detected|is available is false)"
        rf"|\b(?:not|cannot|unable to|failed to) (?:\w+ ){{0,2}}(?:initiali[sz]e|find|detect) (?:\w+ ){{0,2}}{GPU}\b"
        rf"|\b(?:requires?|needs?) (?:an? |at least one )?{GPU}\b(?! \d)|unknown backend {GPU}|cuda capable device"
        rf"|^(?=.*\b(?:{GPU}|accelerator)\b).*\b(?:not|none is) available|\bonly (?:\w+ ){{0,3}}on {GPU}\b"
        rf"|\brequested {GPU}\b|\b{GPU} (?:\w+ ){{0,2}}requested|\b0 active drivers",
        r"unknown error|error unknown|devices? unavailable|busy or unavailable|os call failed|operating system|\bmps\b"
        r"|not initiali[sz]ed|initiali[sz]ation (?:error|failed)|\bcu init\b|driver version|insufficient driver"
        r"|nvidia driver|no device|get device count",
    ),
)
# How NVIDIA's libraries say that they lack code for this GPU. They do not pass on the driver's word for it.
LIBRARY_CANNOT_RUN = r"execution failed|exec failed|arch mismatch|not compatible|unable to find (?:an engine|a valid)"
# Warnings that are shown with any CUDA error: two may cause it, and the last may have hidden its cause.
RELEVANT_WARNINGS = {"launch-failed", "mixed-libraries", "late-attach"}


def explain(error: Exception) -> list[str]:
    """The notes that `error` lacks."""
    linked = list(_linked(error))
    related = [finding for each in linked for finding in _related(each)]
    # An error that quotes its cause gives the same finding again, with other evidence.
    found = {(each.code, each.summary, each.details.get("file")): each for each in related}
    shown = {note for each in linked for note in getattr(each, "__notes__", ())} if found else set()
    notes = [text_to_show(each) for each in list(found.values())[-MAX_NOTES:] if str(each) not in shown]
    return [note for note in notes if note not in shown]


def text_to_show(finding: Finding) -> str:
    """Only the headline, if the reader has the rest. The core is told not to print the finding at the exit."""
    text = str(finding)
    printed = _core.configure([b"shown", finding.code.encode()]).get("printed", ())
    # A notebook's reader, for one, does not see the process's own stderr.
    return text.partition("\n")[0] + " (see above)" if text in printed and sys.stderr is sys.__stderr__ else text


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
    # The type does not matter, since frameworks wrap the loader's message in their own exceptions.
    if re.search(r"\.so(\.\d+)*: ", message) and (causes := _about_load(message, _asked_for(error, message))):
        return causes
    if isinstance(error, QUOTING_NAMES) or type(error).__module__ == "gpushim":
        return []
    # The type's module may be all that tells of a GPU, as in cupy.cuda.memory.OutOfMemoryError.
    words = _words(f"{type(error).__module__} {type(error).__name__} {message}")
    events = [event for event in EVENTS if event.is_reported_in(words)]
    if events or _is_cuda_error(words) or _library_that_failed(words) or _library_refused(words):
        return _about_cuda(words, events)
    return []


def _words(text: str) -> str:
    """In lower case, and one space apart, whether they were joined by capitals, underscores or punctuation."""
    text = re.sub(r"(?<!\w)/[\w.+/-]+|\bcuda:\d+", " ", text)  # a path or a device says nothing of what happened
    text = re.sub(r"cu[A-Z]{3,}(?![a-z])", lambda found: found[0].lower(), text)  # cuBLAS is one word
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    return " ".join(re.findall(r"[a-z0-9]+", text.lower()))


def _libraries_in(words: str) -> list[str]:
    """NVIDIA's libraries, in the order in which the words name them."""
    if not re.search(r"\b(?:cu|nc)", words):  # as all their names start; an unrelated exception is spared the import
        return []
    from . import _tools

    return re.findall(rf"\b(?:{'|'.join(_tools.libraries_named_in_errors())})", words)


def _is_cuda_error(words: str) -> bool:
    """Of whatever kind. A library's bare name is not enough: it is also in paths and in "cuda:0"."""
    library = "|".join(["cuda", *_libraries_in(words)])
    pattern = (
        rf"\b(?:{library})\w* (?:\w+ ){{0,2}}(?:error|exception|status|failure|failed|out of memory)\b"
        rf"|\b(?:error|failure|failed)(?: from| in| call to)? (?:{library}|cu)\b"
        r"|\bcu (?:init|ctx|device|mem|module|stream|launch)\b|\b(?:cuda|nvidia) driver"
        r"|\bresource exhausted out of memory"
    )
    return bool(re.search(pattern, words))


def _error_numbers(words: str) -> set[int]:
    # Not cuBLAS's or cuDNN's, which number their errors otherwise.
    numbers = re.findall(r"\b(?:cuda|driver|runtime|cu init) (?:error|failure|returned)(?: code)? (\d{1,3})\b", words)
    return set(map(int, numbers))


def _library_that_failed(words: str) -> str | None:
    """The one of NVIDIA's libraries that says that it cannot run here."""
    if not re.search(LIBRARY_CANNOT_RUN, words):
        return None
    if "unable to find an engine" in words:  # PyTorch, of cuDNN
        return "cudnn"
    return next(iter(_libraries_in(words)), None)


def _library_refused(words: str) -> bool:
    """Whether a framework objects to the release of one of NVIDIA's libraries."""
    return bool(re.search(r"\b(?:incompatib|outdated|compiled (?:against|with))", words) and _libraries_in(words))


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


def _about_cuda(words: str, events: list[Event]) -> list[Finding]:
    from . import _tools
    from ._live import report

    now = report()
    printed = [each for each in now.findings if each.severity != "note"]
    notes = [
        each
        for each in now.findings
        if each.severity == "note"
        and not _tools.ignores(
            now.options["ignore"], each.code, each.details.get("file", each.details.get("passed_by", ""))
        )
    ]
    exclusive = next((event for event in events if event.exclusive), None)
    if exclusive:
        found = [each for each in printed if each.code in exclusive.findings or _kept_cuda_from_starting(each)]
    else:
        found = [each for each in printed if each.severity == "error" or each.code in RELEVANT_WARNINGS]
    wanted = exclusive.findings if exclusive else {code for event in events for code in event.findings}
    found += [each for each in notes if _explains(each, wanted, words)]
    found += [_as_warning(each) for each in notes if _is_older_family_in(words, each)]
    if not any(each.severity == "error" for each in found) and (library := _library_that_failed(words)):
        found += [each for each in notes if _is_gap_in(library, each)]
    return found or [each for each in printed if each.code == "late-attach"]


def _is_older_family_in(words: str, note: Finding) -> bool:
    return note.code == "mixed-libraries" and note.details.get("family", "").lower() in _libraries_in(words)


def _as_warning(note: Finding) -> Finding:
    from dataclasses import replace

    return replace(note, severity="warning", text="")


def _kept_cuda_from_starting(finding: Finding) -> bool:
    """Every later call repeats its error code, whose text may read like another event, as "named symbol" does."""
    return finding.code in {"driver-mismatch", "stub-driver", "no-visible-device"} or (
        finding.details.get("call") == "cuInit" and finding.severity == "error"
    )


def _explains(note: Finding, wanted: set[str], words: str) -> bool:
    if note.code == "fork-after-init":  # every CUDA call in this process fails of it
        return True
    if note.code == "start-failed":
        from . import _tools

        # The program may have recovered from it, so the exception must name the same error.
        error = note.details.get("error", 0)
        name = _tools.driver_error_name(error)
        return error in _error_numbers(words) or bool(name and _words(name) in words)
    # A kernel image gets only a note when its code has not been called.
    return note.code in wanted and note.code not in BAD_IMAGE


def _is_gap_in(library: str, note: Finding) -> bool:
    file = os.path.basename(note.details.get("file", ""))
    return (
        note.code == "no-kernel-image" and note.details.get("builder") == "NVIDIA" and file.startswith(f"lib{library}")
    )
