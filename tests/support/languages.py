"""Runs programs in each language that has a binding. All can call a trainer whose only kernel is for sm_80."""

import functools
import os
import re
import sys
import textwrap

from .process import CORE, PACKAGE, ROOT, STAND_IN, run
from .tools import build, linking, program

LUAS = ["luajit", "lua5.1", "lua5.2", "lua5.3", "lua5.4"]
LUA_MODULES = PACKAGE.parents[1] / "lua"
HEALTHY = {"STAND_IN_GPUS": "80"}

TRAINER_MODULES = {
    "trainer.py": """
        import ctypes, os
        def train():
            ctypes.CDLL(os.environ["TRAINER"]).train()
    """,
    "trainer.lua": 'return { train = assert(package.loadlib(os.getenv("TRAINER"), "train")) }',
    "trainer.jl": """
        using Libdl
        train() = ccall(dlsym(dlopen(ENV["TRAINER"]), :train), Cint, ())
    """,
}


@functools.cache
def trainer():
    """Builds libtrainer.so, and beside it a `trainer` module with `train()` for each language."""
    library = build("libtrainer.so", "bindings/trainer.cpp", *linking(STAND_IN))
    for name, text in TRAINER_MODULES.items():
        library.with_name(name).write_text(textwrap.dedent(text))
    return library


def _beside_trainer(*command, **options):
    return run(*command, **{"cwd": trainer().parent, "TRAINER": trainer(), **options})


def python(code, *, interpreter=sys.executable, **options):
    return _beside_trainer(interpreter, "-c", textwrap.dedent(code), **options)


def lua(code, *, interpreter="luajit", **options):
    paths = {"LUA_PATH": f"{LUA_MODULES}/?.lua;;", "LUA_CPATH": f"{LUA_MODULES}/?.so;;"}
    return _beside_trainer(program(interpreter), "-e", code, **{**paths, **options})


def julia(code, **options):
    _precompile()
    return _julia(code, **options)


@functools.cache
def _precompile():
    """Julia reports precompiling on stderr, which would spoil the first test's output."""
    assert _julia("using GPUShim").status == 0


def _julia(code, **options):
    defaults = {
        "JULIA_DEPOT_PATH": f"{trainer().parent}/depot:",
        "JULIA_LOAD_PATH": f"{ROOT}/julia:@stdlib",
        # The inherited path has the Debian packages that were unpacked and not installed.
        "LD_LIBRARY_PATH": f"{CORE.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
    }
    return _beside_trainer(program("julia"), "--startup-file=no", "-O0", "-e", code, **{**defaults, **options})


def c(code, *libraries, flags=(), **options):
    """Builds a strict C99 program that is linked with `libraries`, and runs it."""
    output = trainer().with_name("program")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/csrc/include", *flags]
    links = [flag for library in libraries for flag in linking(library)]
    built = run("gcc", *flags, "-xc", "-", "-xnone", "-o", output, *links, "-ldl", input=code)
    assert built.status == 0, built.stderr
    return _beside_trainer(output, **options)


def examples(page, language):
    """The page's code blocks in that language."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return blocks
