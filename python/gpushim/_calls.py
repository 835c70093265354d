"""scan() and load(). The work is done in csrc/commands; these only convert the arguments and the results."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any, Literal, Union

from . import _PACKAGE, _inside, _tools
from ._records import Finding, Scan, ScannedFile

Path = Union[str, bytes, "os.PathLike[str]"]
Gpus = Union[Path, float, Iterable["Gpus"]]

LONGEST_TIMEOUT = 86400


def this_python() -> dict[str, Any]:
    return {**_inside.describe(), "package": _PACKAGE}


def scan(
    *paths: Path | Iterable[Path],
    gpu: Gpus | None = None,
    driver: str | None = None,
    require: Literal["native", "runnable"] | None = None,
) -> Scan:
    """Judges the GPU code in files, wheels and directories, without loading any of it.

    With no path it scans this Python environment, and with no `gpu` it takes this machine's GPUs and driver. A bad
    argument, an empty list of paths, or a path that does not exist, raises ValueError.
    """
    names = [name for argument in paths for name in _names_in(argument)]
    # A glob that matched nothing must not fall back to scanning this environment, which could pass a release gate.
    if paths and not names:
        raise ValueError("the list of paths is empty")
    found = _tools.scan(this_python(), names, None if gpu is None else _gpus_as_text(gpu), driver, require)
    findings, files = map(Finding.from_dict, found["findings"]), map(ScannedFile.from_dict, found["files"])
    return Scan.from_dict({**found, "findings": list(findings), "files": list(files)})


def load(
    library: Path, *, deepbind: bool = False, after: Path | Iterable[Path] | None = (), timeout: float | None = 60.0
) -> list[Finding]:
    """Loads a library in a child process, after those in `after`. Each is a path, a soname or a module's name.

    If the load fails, crashes or takes more than `timeout` seconds, one of the findings is an `error`.
    What is not a library at all raises ValueError. A `timeout` of None is the longest, a day.
    """
    seconds: object = LONGEST_TIMEOUT if timeout is None else timeout
    if not isinstance(seconds, Real):
        raise ValueError(f"the time-out must be a number of seconds, not {timeout!r}")
    targets = [*_names_in(() if after is None else after), *_names_in([library])]
    return list(map(Finding.from_dict, _tools.load(this_python(), targets, bool(deepbind), str(float(seconds)))))


def _names_in(argument: Any) -> list[str]:
    is_list = isinstance(argument, Iterable) and not isinstance(argument, (str, bytes, os.PathLike, io.IOBase))
    paths = list(argument) if is_list else [argument]
    for path in paths:
        if not isinstance(path, (str, bytes, os.PathLike)) or "\0" in os.fsdecode(path):
            raise ValueError(f"{path!r} is not a path; give paths, or a list of them")
    return [os.fsdecode(path) for path in paths]


def _gpus_as_text(gpus: Gpus) -> str:
    """A pair such as (9, 0) is one GPU, as torch.cuda.get_device_capability() gives it."""
    if isinstance(gpus, bytes):
        return gpus.decode(errors="replace")
    if isinstance(gpus, str) or not isinstance(gpus, Iterable):
        return str(gpus)
    parts = "\n".join(map(_gpus_as_text, gpus))
    return parts.replace("\n", ".") if re.fullmatch(r"1?\d\n\d", parts) else parts
