"""missing-symbol, where a whole symbol version is missing: GLIBCXX_3.4.32."""

from __future__ import annotations

import os
import re
import sys

from .. import _offline
from .._libraries import copies, needers
from .._records import Finding
from .failure import Failure


def missing_version(failure: Failure, file: str, version: str, user: str) -> Finding:
    user, winner = failure.locate(user), failure.locate(file)
    name, who = os.path.basename(winner), os.path.basename(user)
    newest = _newest(winner, version)
    summary = f"{who} needs {version}, which the {name} in use lacks"
    won = winner + (f" (up to {newest})" if newest else "")
    if version.startswith("GLIBC_"):
        # Another libc on the path breaks every program.
        help = f"use a build of {who} for this system's glibc, or a container with a newer one"
        return failure.finding("missing-symbol", user, summary, help, needs=version, won=won)

    process = [os.path.realpath(sys.executable), *failure.files]
    variable, entry, route = _offline.route_to(winner, process)
    was_loaded = any(os.path.realpath(each) == os.path.realpath(winner) for each in _offline.loaded_libraries())
    bringer = next(iter(needers(name, process)), None) if was_loaded else None
    why = f"it came through {route}"
    if was_loaded:
        why = f"it was loaded already{f', for {bringer}' if bringer and bringer != user else ''}; {why}"
    fitting = [each for each in copies(name, user) if version in _offline.library_facts(each)["versions"]]
    if not fitting:
        help = f"install a {name} that has {version}, or rebuild {who} against this one"
    elif variable and not was_loaded and os.path.dirname(fitting[0]) in _offline.library_facts(user)["run_directories"]:
        help = f"remove {entry} from {variable}"
    else:
        # Unlike a path entry, it also beats a run path, and brings no other library along.
        help = f"start the program with LD_PRELOAD={fitting[0]}"
    where = fitting[0] if fitting else None
    return failure.finding("missing-symbol", user, summary, help, needs=version, won=won, where=where, why=why)


def _newest(file: str, wanted: str) -> str | None:
    series = wanted.rstrip("0123456789.")
    versions: list[str] = [
        each for each in _offline.library_facts(file)["versions"] if each.rstrip("0123456789.") == series
    ]
    return max(versions, key=lambda each: [int(number) for number in re.findall(r"\d+", each)], default=None)
