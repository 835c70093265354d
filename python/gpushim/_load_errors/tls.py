"""static-tls."""

from __future__ import annotations

import os

from .. import _offline
from .._libraries import defines
from .._records import Finding
from .failure import Failure

ALLOCATORS = {"mallctl": "jemalloc", "tc_malloc": "tcmalloc", "mi_malloc": "mimalloc"}
# For alignment, and for libraries that take from the reserve without declaring it.
SPARE_BYTES = 8192


def static_tls(failure: Failure, file: str) -> Finding:
    culprit = failure.locate(file)
    name, size = os.path.basename(culprit), _offline.library_facts(culprit)["tls_bytes"]
    facts = {each: _offline.library_facts(each) for each in failure.files if each != culprit}
    others = {each: fact["tls_bytes"] for each, fact in facts.items() if fact["wants_static_tls"] and fact["tls_bytes"]}
    reserve = 1 << (size + sum(others.values()) + SPARE_BYTES).bit_length()
    tunable = f"GLIBC_TUNABLES=glibc.rtld.optional_static_tls={reserve}"
    if defines(culprit, "malloc"):
        allocator = next((known for symbol, known in ALLOCATORS.items() if defines(culprit, symbol)), culprit)
        help = (
            f"start the program with `gpushim run --allocator {allocator} --`. {tunable} also lets it load, but as a "
            "second allocator, which exposes allocator-mismatch"
        )
    else:
        help = f"start the program with {tunable}, or before glibc 2.32 with LD_PRELOAD={culprit}"
    largest = sorted(others, key=others.__getitem__, reverse=True)[:5]
    return failure.finding(
        "static-tls",
        culprit,
        f"{name} needs {size} bytes of static thread-local storage, more than glibc has left",
        help,
        needs=f"{size} bytes" + (f", as a dependency of {failure.path}" if failure.path != culprit else ""),
        holders=[f"{os.path.basename(each)} ({others[each]} bytes)" for each in largest] or None,
        bytes=size,
    )
