"""Findings and reports as Python objects. Attributes have the names of the JSON's fields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar

Severity = Literal["note", "warning", "error"]
R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    @classmethod
    def from_dict(cls: type[R], record: Mapping[str, Any]) -> R:
        """Fields that a later release of the core has added are passed over."""
        return cls(**{known.name: record[known.name] for known in fields(cls) if known.name in record})

    def as_dict(self) -> dict[str, Any]:
        """The JSON form."""
        return asdict(
            self, dict_factory=lambda pairs: {name: value for name, value in pairs if name not in ("text", "overview")}
        )

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True, repr=False)
class Finding(Record):
    """One cause of trouble, however often it arose."""

    schema: int
    code: str
    severity: Severity
    summary: str
    help: str
    count: int
    time: str
    host: str
    pid: int
    rank: int | None = None
    job: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    text: str = field(default="", compare=False)
    microsecond: int | None = None
    user: str | None = None
    program: str | None = None
    step: str | None = None
    array_task: int | None = None
    restart: int | None = None

    def __str__(self) -> str:
        if self.text:
            return self.text
        from . import _tools

        return _tools.render(self.as_dict(), False).rstrip("\n")

    def __repr__(self) -> str:
        return f"<Finding {self.severity}[{self.code}]: {self.summary!r}>"

    def _repr_html_(self) -> str:
        from ._html import finding_html

        return finding_html(self)


@dataclass(frozen=True, repr=False)
class Report(Record):
    """What gpushim has found in this process, and what it could and could not see."""

    schema: int
    version: str
    core: str
    time: str
    host: str
    pid: int
    rank: int | None
    job: str | None
    findings: list[Finding]
    coverage: dict[str, Any]
    driver: dict[str, Any] | None
    devices: list[dict[str, Any]]
    images: list[dict[str, Any]]
    allocator: dict[str, Any]
    options: dict[str, str]
    text: str = field(compare=False)
    overview: str = field(default="", compare=False)  # the text without the findings
    microsecond: int | None = None
    user: str | None = None
    program: str | None = None
    step: str | None = None
    array_task: int | None = None
    restart: int | None = None

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        from ._html import report_html

        return report_html(self)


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
    """What scan() found. With an empty `fleet`, each file's verdicts are for the GPUs that it supports."""

    findings: list[Finding]
    files: list[ScannedFile]
    fleet: list[dict[str, Any]]
    packages: list[dict[str, Any]]
    needed_driver: dict[str, Any] | None
    judged_all: bool


class CheckError(RuntimeError):
    """Raised by check(). `findings` holds the errors."""

    __module__ = "gpushim"  # for tracebacks

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))
