"""Tries a library in a child process, and says what became of it."""

from __future__ import annotations

import importlib.util
import os
import re
import signal
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Union

from . import _offline
from ._child import MAX_TIMEOUT, Outcome, run_module, seconds
from ._libraries import tidy
from ._load_child import is_module_name
from ._load_errors import explain_load_error
from ._output import UsageError, apply_ignore, new_finding
from ._records import Finding

Library = Union[str, "os.PathLike[str]"]

TIMEOUT = 60.0
# With these the core writes its note at a crash as a record, and little else.
CHILD_OPTIONS = {"GPUSHIM": "on", "GPUSHIM_PRINT": "error", "GPUSHIM_FORMAT": "json"}
OWN_RECORD = re.compile(r'\{"schema": ?\d+,.*\}\n')
CRASH_NOTE = re.compile(r'"event": ?"crash"')
NO_LIBRARY = re.compile(r"only ET_DYN and ET_EXEC can be loaded|cannot dynamically load .*executable")
EM_CUDA = 190
QUOTED_LINES = 3
QUOTED_WIDTH = 300


@dataclass(frozen=True)
class Attempt:
    library: str
    loaded: bool  # and the child then ended normally
    ending: str
    output: str
    findings: list[Finding]
    files: list[str]  # all that the child held after the load


def load(
    library: Library,
    *,
    deepbind: bool = False,
    after: Library | Iterable[Library] | None = (),
    timeout: float | None = TIMEOUT,
) -> list[Finding]:
    """Loads a library in a child process, after those in `after`. Each is a path, a soname or a module's name.

    If the load fails, crashes or takes more than `timeout` seconds, one of the findings is an `error`.
    What is not a library at all raises ValueError. A `timeout` of None is the longest, a day.
    """
    timeout = MAX_TIMEOUT if timeout is None else timeout
    after = () if after is None else after
    return apply_ignore(attempt(library, deepbind=deepbind, after=after, timeout=timeout).findings)


def attempt(library: Library, *, deepbind: bool, after: Library | Iterable[Library], timeout: float) -> Attempt:
    earlier = [after] if isinstance(after, (str, bytes, os.PathLike)) else after
    targets = [_target(each) for each in [*earlier, library]]
    arguments = {"targets": targets, "deepbind": deepbind}
    child, state = run_module("_load_child", arguments, timeout=seconds(timeout), variables=CHILD_OPTIONS)
    output = child.stdout + OWN_RECORD.sub("", child.stderr)
    loaded = "loaded" in state and child.status == 0
    if loaded:
        # Notes, such as that there is no driver here, matter only as leads after a failure.
        findings = [finding for finding in child.findings if finding.severity != "note"]
    elif "refused" in state:
        findings = [*child.findings, *_refusal(state)]
    else:
        findings = _death(child, state.get("loading", targets[-1]), "loaded" in state, timeout)
    return Attempt(targets[-1], loaded, child.ending, output, findings, state.get("loaded", []))


def _target(library: Library) -> str:
    """An absolute path, or a name for the loader or Python to search for."""
    name = os.fsdecode(library)
    if not os.path.lexists(name):
        name = os.path.expanduser(name.strip())
    if os.path.isfile(name):
        # The loader passes over such a file, and says that there is none.
        machine = _offline.library_facts(name)["machine"]
        if machine not in (0, _offline.library_facts(_offline.__file__)["machine"]):
            kind = "GPU code, which `gpushim scan` reads" if machine == EM_CUDA else "built for another processor"
            raise UsageError(f"{name}: not a library for this machine; it is {kind}")
        return tidy(name)
    if is_module_name(name):
        if not _may_be_module(name):
            raise UsageError(f"{name}: no such file or Python module")
    elif "/" in name or ".so" not in name or os.path.lexists(name):
        raise UsageError(f"{name or repr(name)}: {_offline.library_facts(name)['error']}")
    return name


def _may_be_module(name: str) -> bool:
    """Only the child can tell of a submodule, since that takes an import."""
    top = name.partition(".")[0]
    try:
        # The child's __main__ is not the caller's.
        spec = None if top == "__main__" else importlib.util.find_spec(top)
    except ValueError:  # it is imported here, and has no spec
        return True
    # Any directory imports, as a namespace package.
    return spec is not None and (spec.origin is not None or not os.path.isdir(name))


def _refusal(state: dict[str, Any]) -> list[Finding]:
    target, words = state["loading"], state["refused"]
    findings = [Finding.from_dict(record) for record in state.get("findings", [])]
    damage = _offline.library_facts(target)["error"] if "/" in target else None
    if damage and not findings:
        raise UsageError(f'{target}: {damage}; the loader says "{words}"')
    file, _, complaint = words.rpartition(": ")
    if NO_LIBRARY.fullmatch(complaint) and target in (file, os.path.basename(file)):
        raise UsageError(f'{target}: not a shared library; the loader says "{complaint}"')
    if (absent := re.match(r"No module named '(.+?)'", words)) and f"{target}.".startswith(f"{absent[1]}."):
        raise UsageError(f"{target}: no such file or Python module")
    if words.startswith(f"{target}: cannot open") and not any("where" in each.details for each in findings):
        raise UsageError(words)
    summary = f"{os.path.basename(target)} did not load: {words.strip().partition(chr(10))[0]}"
    return findings or [_load_failed(target, summary, "correct what the message names", words)]


def _death(child: Outcome, target: str, at_exit: bool, timeout: float) -> list[Finding]:
    """The child's findings, with an error for its end."""
    name = os.path.basename(target)
    ending = f"was still running after {timeout:g} s" if child.status is None else child.ending
    event = f"{ending} {'at its exit, after' if at_exit else 'while'} loading {name}"
    lines = OWN_RECORD.sub("", child.stderr).strip().splitlines()
    words = "; ".join(line[:QUOTED_WIDTH] for line in lines[-QUOTED_LINES:])
    splits = [each for each in child.findings if each.code == "allocator-mismatch" and each.severity == "warning"]
    if splits and child.status != 0 and CRASH_NOTE.search(child.stderr):
        evidence = f"the child {event}" + (f": {words}" if words else "")
        fatal = replace(splits[-1], severity="error", details={**splits[-1].details, "evidence": evidence})
        return [fatal if each is splits[-1] else each for each in child.findings]
    # A lazily bound call to a missing function ends the process.
    if child.status == 127 and (explained := explain_load_error(child.stderr, target)):
        return [*child.findings, *explained]
    damage = _offline.library_facts(target)["error"] if "/" in target else None
    if damage:
        help = f"install the file again; it is {damage}"
    elif child.status is None:
        help = "raise --timeout if it is only slow; otherwise attach a debugger to see what it waits for"
    elif child.status in (-signal.SIGILL, -signal.SIGKILL):
        help = "use a build for this CPU" if child.status == -signal.SIGILL else "check this job's memory limit"
    else:
        help = "load it under a debugger, to see which constructor or destructor ends the process"
    return [*child.findings, _load_failed(target, f"the child {event}", help, words)]


def _load_failed(target: str, summary: str, help: str, words: str) -> Finding:
    package = _offline.library_package(target) if "/" in target else None
    return new_finding("load-failed", "error", summary, help, file=target, package=package, evidence=words or None)
