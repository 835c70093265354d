"""`load` in Lua and Julia, and the cause that they show with a library's load error."""

import shutil

import pytest

from support.allocators import ROOM_FOR_TLS
from support.languages import LUAS, julia, lua
from support.libraries import calling, defining, library
from support.process import CORE
from support.tools import full_except, give_away, system_library

every_lua = pytest.mark.parametrize("interpreter", full_except(LUAS, "luajit"))
REFUSAL = "cannot allocate memory in static TLS block"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """libmxnet.so links Debian's jemalloc, as MXNet's did. The folder's name would trouble a shell."""
    folder = tmp_path_factory.mktemp("loads") / "it's $HOME"
    frees = """#include <stdlib.h>
        #include <string.h>
        __attribute__((constructor)) void f(void) { free(strdup(getenv("PATH"))); }"""
    library(folder / "libmxnet.so", frees, links=[system_library("libjemalloc.so.2")], flags=["-O0", "-fno-builtin"])
    library(folder / "libgood.so", defining("good") + "int luaopen_libgood(void* lua) { return 0; }")
    library(folder / "libuser.so", calling("good"), links=[folder / "libgood.so"])
    library(folder / "libmodule.so", calling("lua_pushnil"))
    (folder / "notes.txt").write_text("notes")
    return folder


@every_lua
def test_luas_load(interpreter, folder):
    code = """
    local gpushim = require "gpushim"
    local folder = os.getenv("FOLDER") .. "/"
    local function try(name, options)
      local ok, found = pcall(gpushim.load, name and folder .. name, options)
      print(not ok and found or found[1] and tostring(found[1]):match("%a+%b[]") or "loads")
      return found
    end
    print(try("libmxnet.so")[1].details.bytes > 2000)
    try "libgood.so"
    try "libuser.so"
    try("libuser.so", { after = folder .. "libgood.so", timeout = 5.5, deepbind = true })
    try "notes.txt"
    try "libmodule.so"
    try("libgood.so", { deep = true })
    try("libgood.so", { timeout = "soon" })
    try "a\\0b"
    try()
    """
    expected = ["error[static-tls]", "true", "loads", "error[missing-library]", "loads", "notes.txt: ", "interpreter"]
    expected += ['"deep" is not an option', "number of seconds", "null byte", "as a string"]
    result = lua(code, interpreter=interpreter, FOLDER=folder)
    assert [words for words, line in zip(expected, result.stdout.splitlines()) if words in line] == expected, result


@pytest.mark.parametrize(
    "statement",
    [
        'require("ffi").load(folder .. "/NAME.so")',
        'assert(package.loadlib(folder .. "/NAME.so", "luaopen_libgood"))',
        'package.cpath = folder .. "/?.so"; require "NAME"',
    ],
)
@every_lua
def test_lua_is_told_the_cause_of_an_error_that_it_does_not_catch(interpreter, statement, folder):
    def attempt(name, form="{}", first='require "gpushim"', **variables):
        body = form.format(statement.replace("NAME", name))
        code = f'{first}; local folder = os.getenv("FOLDER"); {body}'
        result = lua(code, interpreter="luajit" if "ffi" in body else interpreter, FOLDER=folder, **variables)
        return result.stdout + result.stderr

    for way_in in [{}, {"first": "local _", "preload": True}]:
        error, _, cause = attempt("libmxnet", **way_in).partition("gpushim: error[static-tls]: ")
        assert (REFUSAL in error, cause.startswith("libjemalloc")) == (True, True), error
    assert "error[missing-library]" in attempt("libuser")
    for variables in [{"GPUSHIM": "off"}, {"GPUSHIM_IGNORE": "static-tls"}]:
        assert "gpushim: " not in attempt("libmxnet", **variables)
    assert (attempt("libgood"), "gpushim: " in attempt("libabsent")) == ("", False)

    caught = "print(pcall(function() {} end))"
    assert attempt("libmxnet", caught) == attempt("libmxnet", caught, first="local _")


@every_lua
def test_lua_is_told_nothing_of_a_library_that_is_no_module(interpreter, folder):
    code = 'require "gpushim"; package.cpath = os.getenv("FOLDER") .. "/libgood.so"; require "other"'
    error = lua(code, interpreter=interpreter, FOLDER=folder).stderr
    assert ("undefined symbol: luaopen_other" in error, "gpushim: " in error) == (True, False)


@pytest.mark.full
@pytest.mark.parametrize("given_away", [None, "bin", "bin/gpushim", "script"])
def test_lua_runs_no_command_of_another_users(given_away, tmp_path):
    (tmp_path / "app/lib").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "script").write_text(f"#!/bin/sh\n: > {tmp_path}/was-run")
    (tmp_path / "script").chmod(0o755)
    (tmp_path / "bin/gpushim").symlink_to("../script")
    if given_away:
        give_away(tmp_path / given_away)
    variables = {"LD_PRELOAD": shutil.copy(CORE, tmp_path / "app/lib"), "PATH": tmp_path / "bin"}
    result = lua('require "gpushim".load("libm.so.6")', **variables)
    assert ((tmp_path / "was-run").exists(), "must belong to you" in result.stderr) == (
        not given_away,
        bool(given_away),
    )


def test_lua_keeps_its_error_when_the_command_is_out_of_reach(folder, tmp_path):
    code = """
    local gpushim = require "gpushim"
    print(select(2, package.loadlib(os.getenv("FOLDER") .. "/libmxnet.so", "*")))
    print(pcall(gpushim.load, "libm.so.6"))
    """
    refusal, failure = lua(
        code, FOLDER=folder, PATH="/absent", LD_PRELOAD=shutil.copy(CORE, tmp_path)
    ).stdout.splitlines()[:2]
    assert (refusal.endswith(f"{REFUSAL}\topen"), "needs the `gpushim` command" in failure) == (True, True)


def test_luas_load_sees_what_deep_binding_does(folder):
    code = """
    for _, deepbind in ipairs { false, true } do
      local found = require("gpushim").load(os.getenv("FOLDER") .. "/libmxnet.so", { deepbind = deepbind })
      print(found[1].severity, found[1].code)
    end
    """
    assert lua(code, FOLDER=folder, **ROOM_FOR_TLS).stdout.split() == [
        "warning",
        "allocator-mismatch",
        "error",
        "allocator-mismatch",
    ]


@pytest.mark.full
def test_julias_load(folder):
    code = """
    using Dates, GPUShim
    cd(ENV["FOLDER"])
    codes(name; options...) = println(["$(one.severity) $(one.code)" for one in GPUShim.load(name; options...)]...)
    codes("libmxnet.so")
    codes("libgood.so"; timeout=nothing)
    codes("libuser.so")
    codes("libuser.so"; after="libgood.so", timeout=Second(5))
    try codes("notes.txt") catch error; println(typeof(error)) end
    ENV["GLIBC_TUNABLES"] = "glibc.rtld.optional_static_tls=16384"
    codes("libmxnet.so")
    codes("libmxnet.so"; deepbind=false)
    """
    result = julia(code, FOLDER=folder)
    expected = ["error static-tls", "", "error missing-library", "", "ArgumentError"]
    expected += ["error allocator-mismatch", "warning allocator-mismatch"]
    assert result.stdout.splitlines() == expected, result


@pytest.mark.full
def test_julia_shows_the_cause_under_an_uncaught_error(folder):
    def shown(statement, **variables):
        return julia(
            f'using GPUShim, Libdl; path = ENV["FOLDER"] * "/libmxnet"; {statement}', FOLDER=folder, **variables
        )

    for statement in ["dlopen(path)", 'include_string(Main, "ccall((:f, $(repr(path))), Cvoid, ())")']:
        error, _, cause = shown(statement).stderr.partition("\ngpushim: error[static-tls]: ")
        assert (REFUSAL in error, "--allocator jemalloc" in cause) == (True, True), error
    assert "gpushim: " not in shown("dlopen(path)", GPUSHIM="off").stderr
    assert "gpushim: " not in shown('error("something else")').stderr
    in_session = (
        "@eval Base is_interactive = true; try dlopen(path) catch e; showerror(stdout, e, catch_backtrace()) end"
    )
    assert "gpushim: error[static-tls]" in shown(in_session).stdout
    caught = shown("try dlopen(path) catch error; showerror(stdout, error) end")
    assert (caught.stdout.endswith(REFUSAL), caught.stderr) == (True, "")


@pytest.mark.full
def test_a_julia_job_that_fails_for_its_own_reasons_is_silent():
    code = """
    using GPUShim, Libdl, LinearAlgebra
    foreach(name -> dlopen(name; throw_error=false), ["libcuda.so.1", "libcutensor", "libabsent"])
    println(det([2.0 0; 0 3]))
    exit(3)
    """
    result = julia(code)
    assert (result.status, result.stdout, result.stderr) == (3, "6.0\n", "")
