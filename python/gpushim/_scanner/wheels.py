"""Unpacks a wheel's binaries, one at a time, into a temporary file. A member's name is never used as a path."""

from __future__ import annotations

import errno
import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator

from .inputs import NEVER_CODE, Input

MAX_MEMBER = 8 << 30
MAX_TOTAL = 32 << 30
MAX_INDEX = 6 << 20
MAGIC = (b"\x7fELF", b"!<arch>\n", b"\x50\xed\x55\xba")
# RuntimeError is zipfile's answer to encryption and to features that it lacks.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class _Wheel(io.FileIO):
    """zipfile reads the index at one go, and makes it ten times larger in memory."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_INDEX:
            raise ValueError(f"its list of members is larger than {MAX_INDEX >> 20} MiB, which is the limit")
        return super().read(size)


def members(wheel: Input) -> Iterator[Input]:
    """Each one's bytes last until the next is asked for."""
    try:
        with _Wheel(wheel.path) as file, zipfile.ZipFile(file) as archive:
            _check_sizes(archive.infolist())
            package = _package_of(archive)
            for member in archive.infolist():
                if not member.filename.endswith(NEVER_CODE):
                    inside = Input("", f"{wheel.shown}/{member.filename}", wheel.shown, package)
                    yield from _unpacked(archive, member, inside)
    except DAMAGE as error:
        cause = "truncated, or not a wheel" if isinstance(error, zipfile.BadZipFile) else ""
        yield wheel._replace(failure=f"{cause} ({error})" if cause else _cause_of(error))


def _check_sizes(listed: list[zipfile.ZipInfo]) -> None:
    """zipfile gives no more of a member than its entry declares."""
    if any(member.file_size > MAX_MEMBER for member in listed):
        raise ValueError(f"a member unpacks to more than {MAX_MEMBER >> 30} GiB, which is the limit")
    if sum(member.file_size for member in listed) > MAX_TOTAL:
        raise ValueError(f"it unpacks to more than {MAX_TOTAL >> 30} GiB, which is the limit")


def _package_of(archive: zipfile.ZipFile) -> str | None:
    for name in archive.namelist():
        stem, suffix = os.path.splitext(name.partition("/")[0])
        if suffix == ".dist-info":
            return " ".join(stem.rsplit("-", 1))
    return None


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo, inside: Input) -> Iterator[Input]:
    try:
        # zipfile puts no bound on the memory that its other methods take.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is compressed by another method than deflate")
        with archive.open(member) as source:
            head = source.read(8)
            if not head.startswith(MAGIC) and not inside.promises_code:
                return
            with tempfile.NamedTemporaryFile(prefix="gpushim-scan-") as copy:
                copy.write(head)
                shutil.copyfileobj(source, copy, 1 << 20)
                copy.flush()
                yield inside._replace(path=copy.name)
    except DAMAGE as error:
        yield inside._replace(failure=_cause_of(error))


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror + (" in TMPDIR" if error.errno == errno.ENOSPC else "")
    return str(error) or "truncated"
