"""missing-library."""

from __future__ import annotations

import os

from .._libraries import DRIVER_LIBRARIES, copies, needers, site_of
from .._records import Finding
from .failure import Failure


def missing_library(failure: Failure, name: str) -> Finding:
    user = next(iter(needers(name, failure.files)), failure.path)
    base = os.path.basename(name)
    relatives = copies(base.partition(".so")[0] + ".so", user)
    exact = [file for file in relatives if os.path.basename(file) == base]
    others = [file for file in relatives if ".so." in os.path.basename(file)]
    who = os.path.basename(user) if user and user != name else "the program"
    summary = f"{who} needs {name}, which "
    if base.startswith(DRIVER_LIBRARIES):
        # A copy that lies about is a stub or a compat library.
        summary += "is part of the NVIDIA driver and cannot be found"
        help = "install the driver, or start the container with its GPUs (docker run --gpus all, apptainer --nv)"
        return failure.finding("missing-library", user, summary, help, needs=name)
    if exact:
        summary += "exists but is not on the library path"
        help = how_to_reach(exact[0]) if name == base else f"rebuild it: it asks for {base} by its full path"
        return failure.finding("missing-library", user, summary, help, needs=name, where=exact[0])
    if others:
        summary += f"cannot be found; there is {os.path.basename(others[0])}, of another release"
        help = f"install {base}, or a build of {who} for the release that is here"
        return failure.finding("missing-library", user, summary, help, needs=name, found=others[0])
    help = f"install the package that provides {base}, or add its directory to LD_LIBRARY_PATH"
    return failure.finding("missing-library", user, summary + "cannot be found", help, needs=name)


def how_to_reach(file: str) -> str:
    by_path = f"add {os.path.dirname(file)} to LD_LIBRARY_PATH"
    site = site_of(file)
    if site is None:
        return by_path
    # PyTorch loads NVIDIA's wheels too, which is why another library can come to depend on it unawares.
    is_torchs = os.path.relpath(file, site).partition("/")[0] in ("torch", "nvidia")
    return f"import torch first, or {by_path}" if is_torchs and os.path.isdir(f"{site}/torch") else by_path
