"""scan(): judges files against GPUs. The rules are in csrc/image; this decides how much each result matters."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Union

from .. import _scan
from .._output import UsageError, apply_ignore, new_finding
from .._records import Finding, Record, Severity
from .._targets import NAMES, Gpus, gpus_as_text, parse_driver, parse_gpus
from .inputs import Input, environment_directories, walk
from .run_paths import check_run_path

REQUIREMENTS = ("native", "runnable")
RUNS = ("native", "jit")
SEVERITIES = ("error", "warning", "note")
NOT_READ = {"foreign": "is", "harmless": "is", "unreadable": "cannot be read:"}
# For each code and severity. A package may hold ten thousand cubins.
MAX_LISTED = 1000
# With device code. This many fit in 100 MB.
MAX_FILES = 50_000

_Path = Union[str, bytes, "os.PathLike[str]"]


@dataclass(frozen=True)
class ScannedFile(Record):
    """A file with device code. `verdicts` is by GPU, such as {"sm_90": "native"}."""

    path: str
    package: str | None
    sass: list[str]
    ptx: list[str]
    verdicts: dict[str, str]


@dataclass(frozen=True)
class Scan(Record):
    """What scan() found. With no `gpus`, each file's verdicts are for the GPUs that it supports."""

    findings: list[Finding]
    files: list[ScannedFile]
    gpus: list[str]
    driver: str | None


class Request(NamedTuple):
    gpus: dict[int, str]  # each architecture, with its name in messages
    driver: str | None
    require: str | None
    findings: list[Finding]  # of asking the machine


def scan(
    *paths: _Path | Iterable[_Path],
    gpu: Gpus | None = None,
    driver: str | None = None,
    require: Literal["native", "runnable"] | None = None,
) -> Scan:
    """Judges the GPU code in files, wheels and directories, without loading any of it.

    With no path it scans this Python environment, and with no `gpu` it takes this machine's GPUs and driver. A bad
    argument, an empty list of paths, or a path that does not exist, raises ValueError.
    """
    result = Scanner(make_request(gpu, driver, require)).run(_names_of(paths))
    return replace(result, findings=apply_ignore(result.findings))


def _names_of(arguments: tuple[Any, ...]) -> list[str]:
    names = []
    for argument in arguments:
        is_list = isinstance(argument, Iterable) and not isinstance(argument, (str, bytes, os.PathLike, io.IOBase))
        for path in argument if is_list else [argument]:
            if not isinstance(path, (str, bytes, os.PathLike)):
                raise UsageError(f"{path!r} is not a path; give paths, or a list of them")
            names.append(os.fsdecode(path))
    # A glob that matched nothing must not pass a gate on the strength of this environment.
    if arguments and not names:
        raise UsageError("the list of paths is empty")
    return names


def parse_requirement(text: str) -> str:
    return text.strip().lower()


def make_request(gpu: Gpus | None, driver: str | None, require: str | None) -> Request:
    if require is not None:
        if parse_requirement(str(require)) not in REQUIREMENTS:
            raise UsageError(f"{require!r} is not a requirement; give native or runnable")
        require = parse_requirement(require)
    cuda = None if driver is None else parse_driver(str(driver))
    if gpu is not None:
        return Request({arch: f"sm_{arch}" for arch in parse_gpus(gpus_as_text(gpu))}, cuda, require, [])
    if require:
        raise UsageError("--require needs --gpu, so that its answer does not depend on the machine")

    from .._machine import probe

    machine = probe(30)
    gpus: dict[int, str] = {}
    for device in machine.devices:
        gpus.setdefault(int(device["arch"][3:]), f"GPU {device['index']} ({device['name']}, {device['arch']})")
    # They say why no GPU was found, and are no fault of the files.
    reasons = [replace(finding, severity="note", text="") for finding in machine.findings if finding.severity != "note"]
    return Request(gpus, cuda or (machine.cuda if gpus else None), None, reasons)


class Scanner:
    def __init__(self, request: Request, progress: Callable[[str], None] = lambda _: None) -> None:
        self.request = request
        self.progress = progress
        self.owners = _scan.Owners()
        self.files: list[ScannedFile] = []
        self.findings = list(request.findings)
        self.listed: Counter[tuple[str, Severity]] = Counter()
        self.unlisted: Counter[tuple[str, Severity]] = Counter()
        self.told: set[tuple[str | None, str, Severity]] = set()
        self.unread_arguments = 0
        # By package and architecture.
        self.running: set[tuple[str, int]] = set()
        self.maybe_optional: list[tuple[tuple[str, int], Finding]] = []

    def run(self, paths: list[str]) -> Scan:
        roots = [os.path.expanduser(path) if not os.path.lexists(path) else path for path in paths]
        for file in self._opened(walk(roots or environment_directories())):
            self.progress(file.shown)
            self._read(file)
        for key, finding in self.maybe_optional:
            self._add(_optional(finding, "the rest of its package runs") if key in self.running else finding)
        if self.request.require and not self.files:
            summary = f"no device code was found in {', '.join(paths) or 'this environment'}"
            self._add(new_finding("no-kernel-image", "error", summary, "check the path, and that the build used CUDA"))
        self.findings.sort(key=lambda each: (SEVERITIES.index(each.severity), each.details.get("file", "")))
        for (code, severity), count in self.unlisted.items():
            summary = f"{count} more findings like these are not listed"
            self.findings.append(new_finding(code, severity, summary, "scan fewer files at a time"))
        self.files.sort(key=lambda file: file.path)
        return Scan(self.findings, self.files, [f"sm_{arch}" for arch in self.request.gpus], self.request.driver)

    def _opened(self, files: Iterable[Input]) -> Iterator[Input]:
        for file in files:
            suffixes = (".whl", ".zip") if file.named else ".whl"
            if file.path.lower().endswith(suffixes) and os.path.isfile(file.path):
                from .wheels import members  # zipfile takes as long to import as a large library to scan

                self.progress(file.shown)
                yield from members(file)
            else:
                yield file

    def _add(self, finding: Finding) -> None:
        kind = (finding.code, finding.severity)
        package = finding.details.get("package")
        # One package's flood must not make the next look healthy.
        is_news = package is not None and (package, *kind) not in self.told
        self.told.add((package, *kind))
        if self.listed[kind] < MAX_LISTED or is_news:
            self.listed[kind] += 1
            self.findings.append(finding)
        else:
            self.unlisted[kind] += 1

    def _package_of(self, file: Input) -> str | None:
        return file.package if file.in_wheel else self.owners.of(file.path)

    def _read(self, file: Input) -> None:
        if file.failure:
            self._name_failure(file, "unreadable", file.failure)
            return
        contents = _scan.File(file.path, file.named or file.shown.lower().endswith(".ptx"))
        summary = contents.summary()
        if summary["cause"]:
            self._name_failure(file, summary["kind"], summary["cause"])
        if summary["kind"] in NOT_READ:
            return
        for finding in check_run_path(summary["run_path"], file):
            self._add(_with_details(finding, package=self._package_of(file)))
        if self.request.driver and (cuda := contents.cuda_needed()):
            self._check_driver(file, cuda, self.request.driver)
        if summary["has_images"]:
            self._judge(file, contents, summary)

    def _name_failure(self, file: Input, kind: str, cause: str) -> None:
        severity = self._severity_of_failure(file, kind)
        if severity is None:
            return
        self.unread_arguments += file.named and kind in NOT_READ
        summary = f"{os.path.basename(file.shown.rstrip('/'))} {NOT_READ.get(kind, 'is damaged:')} {cause}"
        fix = "check the path and its permissions; if they are right, download, install or build it again"
        self._add(new_finding("invalid-image", severity, summary, fix, file=file.shown, package=self._package_of(file)))

    def _severity_of_failure(self, file: Input, kind: str) -> Severity | None:
        if kind == "harmless" or (kind == "foreign" and not file.promises_code):
            return "warning" if file.named else None
        if file.named or file.in_wheel:
            return "error"
        if kind == "unreadable" and not (file.promises_code or file.failure or os.path.isfile(file.path)):
            return "note"  # a socket, a FIFO or a dangling link
        return "error" if self.request.require else "warning"

    def _check_driver(self, file: Input, cuda: int, driver: str) -> None:
        if record := _scan.check_driver_age(driver, cuda, file.shown):
            summary = f"{os.path.basename(file.shown)} is built for CUDA {cuda}, but the driver supports CUDA {driver}"
            finding = replace(Finding.from_dict(record), summary=summary)
            # The driver in question need not be this machine's.
            self._add(_with_details(finding, package=self._package_of(file), found=f"a driver for CUDA {driver}"))

    def _judge(self, file: Input, contents: _scan.File, summary: dict[str, Any]) -> None:
        if len(self.files) == MAX_FILES:
            raise UsageError(f"more than {MAX_FILES:,} files have device code; scan fewer directories at a time")
        package = self._package_of(file)
        is_library = summary["kind"] != "image"
        verdicts = {}
        for arch, label in (self.request.gpus or dict.fromkeys(NAMES, "")).items():
            assessment = contents.assess(file.shown, package, label, arch, self.request.driver)
            if assessment is None:
                return
            verdict, record = assessment
            if self.request.gpus or verdict in RUNS:
                verdicts[f"sm_{arch}"] = verdict
            key = (package or file.root, arch)
            if is_library and verdict in RUNS:
                self.running.add(key)
            if not record or not self.request.gpus:
                continue
            finding = Finding.from_dict(record)
            if verdict in ("unknown", "jit"):
                required = self.request.require == "native" or (self.request.require and verdict == "unknown")
                self._add(replace(finding, severity="error") if required else finding)
            elif is_library and summary["specialised"] and finding.code == "no-kernel-image":
                self.maybe_optional.append((key, finding))
            elif not (summary["sass"] or summary["ptx"] or file.named):
                self._add(_optional(finding, "LTO-IR is linked before it is loaded"))
            else:
                self._add(finding)
        self.files.append(ScannedFile(file.shown, package, summary["sass"], summary["ptx"], verdicts))


def _with_details(finding: Finding, **details: Any) -> Finding:
    return replace(finding, details=finding.details | {name: value for name, value in details.items() if value})


def _optional(finding: Finding, reason: str) -> Finding:
    lowered = replace(finding, severity="note", summary=f"{finding.summary}, but looks optional: {reason}")
    return _with_details(lowered, optional=True)
