"""Finds the files that a scan looks at."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._output import UsageError

# Nine in ten files of an environment end so, and opening each is slow on a network file system.
NEVER_CODE = tuple(
    ".py .pyc .pyi .pxd .pyx .h .hpp .cuh .inl .c .cc .cpp .cu .txt .md .rst .json .yaml .html .js .css .png".split()  # noqa: SIM905
)
CODE_NAME = re.compile(r"\.(so(\.\d+)*|cubin|fatbin|ptx|whl)$", re.I)


class Input(NamedTuple):
    path: str  # where its bytes are
    shown: str  # the name that the user knows
    root: str  # the argument that led to it
    package: str | None = None  # where a wheel has told
    failure: str | None = None  # why there are no bytes

    @property
    def named(self) -> bool:
        return self.shown == self.root

    @property
    def in_wheel(self) -> bool:
        return self.path != self.shown

    @property
    def promises_code(self) -> bool:
        return CODE_NAME.search(self.shown) is not None


def environment_directories() -> list[str]:
    """Where this Python's packages are. The rest of sys.path may be a home directory full of data."""
    found = [entry for entry in sys.path if _holds_packages(entry)]
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        found.append(os.path.join(sys.prefix, "lib"))
    return found


def _holds_packages(directory: str) -> bool:
    with suppress(OSError):
        return any(name.endswith(".dist-info") for name in os.listdir(directory)) or directory.endswith("-packages")
    return False


def walk(roots: Sequence[str]) -> Iterator[Input]:
    """Gives each file once. Links are followed last, so that a file is known by its own name where it can be."""
    for root in roots:
        if not os.path.lexists(root):
            raise UsageError(f"{root}: no such file or directory")
    seen: set[str] = set()  # the real paths of directories, and of files that were named or linked to
    # Named files come first, as more is said of them.
    starts = deque((root, root) for root in sorted(roots, key=lambda root: (os.path.isdir(root), os.path.islink(root))))
    while starts:
        path, root = starts.popleft()
        real = os.path.realpath(path)
        if real in seen:
            continue
        if not os.path.isdir(path):
            if os.path.dirname(real) not in seen or real.endswith(NEVER_CODE) or not os.path.exists(real):
                seen.add(real)
                yield Input(path, path, root)
        elif path == root or not _is_above(real, path):
            links: list[str] = []
            yield from _walk_tree(path, real, root, seen, links)
            starts.extend((link, root) for link in links)


def _is_above(target: str, link: str) -> bool:
    """A link to / or to a parent would widen the scan to all that is there."""
    return os.path.commonpath([target, os.path.realpath(os.path.dirname(link))]) == target


def _walk_tree(top: str, real_top: str, root: str, seen: set[str], links: list[str]) -> Iterator[Input]:
    directories = [(top, real_top)]
    while directories:
        directory, real = directories.pop()
        seen.add(real)
        prefix = os.path.join(real, "")
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if prefix + entry.name in seen:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        directories.append((entry.path, prefix + entry.name))
                    elif entry.name.endswith(NEVER_CODE):
                        continue
                    elif entry.is_symlink():
                        links.append(entry.path)
                    else:
                        yield Input(entry.path, entry.path, root)
        except OSError as error:
            yield Input(directory, directory, root, failure=error.strerror)
