"""Environments with a wrong or missing CUDA library, and jobs in them.

Sonames end in 77 where they can, so that this machine's own CUDA stays out of the way.
"""

from pathlib import Path

from .libraries import library, record
from .process import run
from .tools import build

SOLVER = "libcusolver.so.77"
STUB = "int cuInit(void) { return 34; } int cuDriverGetVersion(void) { return 34; }"


def returning(**functions):
    return "".join(f"long {name}(void) {{ return {value}; }}\n" for name, value in functions.items())


def answering(function):
    return f"long {function}(void); long answer(void) {{ return {function}(); }}\n"


def opening(name, function="answer", as_function="answer"):
    """Source for a function that opens `name`, as cuDNN does its parts, and returns what `function` there does."""
    return f"""#include <dlfcn.h>
        long {as_function}(void) {{
          void* part = dlopen("{name}", RTLD_NOW);
          long (*call)(void) = part ? (long (*)(void))dlsym(part, "{function}") : 0;
          return call ? call() : -1;
        }}
    """


def wheel(site, name, source, *, cuda=12, release="1.0", folder=None, **options):
    """Installs the library `name` as NVIDIA's wheel for it would."""
    folder = folder or name.removeprefix("lib").partition(".")[0].lower()
    file = library(site / "nvidia" / folder / "lib" / name, source, **options)
    record(site, f"nvidia_{folder}_cu{cuda}", release, f"nvidia/{folder}")
    return file


def released(path, release, source="", **options):
    """Installs `path` as a toolkit does: as a link to a file that is named for its release."""
    file = library(path.with_name(f"{path.name.partition('.so')[0]}.so.{release}"), source, soname=path.name, **options)
    path.symlink_to(file.name)
    return path


def stub(folder, name="libcuda.so.1"):
    """As CUDA 12.4's, it has no _init."""
    return library(folder / name, STUB, flags=["-nostdlib"], soname="libcuda.so.1")


def opener(*flags):
    return build("opener", "opener.c", *flags, "-pthread", "-ldl")


def job(*libraries, path=(), heal="libraries", command=None, **variables):
    """Runs fixtures/opener.c under a preload. The result has its `answers`, and the `files` that it ended with."""
    clean = dict.fromkeys(["CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH"])
    variables = {
        **clean,
        "LD_LIBRARY_PATH": ":".join(map(str, path)),
        "GPUSHIM_HEAL": heal,
        "preload": True,
        **variables,
    }
    result = run(*(command or [opener()]), *libraries, **variables)
    first, *rest = result.stdout.splitlines() or [""]
    result.answers, result.files = [int(word) for word in first.split()], {Path(line).resolve() for line in rest}
    return result


def repairs(result):
    """The right and the wrong file of each repair. Nothing else may have been said."""
    assert {(each["code"], each["severity"]) for each in result.loud} <= {("library-healed", "warning")}, result.stderr
    assert result.stderr.count("gpushim: ") == len(result.loud), result.stderr
    files = [(each["details"]["winner"], each["details"].get("loser")) for each in result.loud]
    return [(Path(right), wrong and Path(wrong)) for right, wrong in files]


def healing(result):
    """What the job's findings say of healing."""
    return [each["details"]["healing"] for each in result.loud if "healing" in each["details"]]
