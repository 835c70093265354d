"""The same faults give the same findings in every language, however the core came in."""

import functools

import pytest

from support import languages
from support.languages import HEALTHY, LUAS, trainer
from support.process import CORE
from support.tools import full_except

# Each prints its findings' fields, then the core's release and whether it was preloaded, then two checks' outcomes.
PYTHON = """
import gpushim, trainer
trainer.train()
for found in gpushim.findings():
    print(found.code, found.severity, found.count, found.details.get("file", "-"))
report = gpushim.report()
print(report.version, int(report.coverage["preloaded"]))
for _ in range(2):
    try:
        gpushim.check()
        print("passed")
    except gpushim.CheckError as error:
        print(error)
"""
LUA = """
local gpushim = require "gpushim"
require("trainer").train()
for _, found in ipairs(gpushim.findings()) do
  print(found.code .. " " .. found.severity .. " " .. found.count .. " " .. (found.details.file or "-"))
end
local report = gpushim.report()
print(report.version .. (report.coverage.preloaded and " 1" or " 0"))
for _ = 1, 2 do
  local passed, message = pcall(gpushim.check)
  print(passed and "passed" or message)
end
"""
JULIA = """
using GPUShim
include("trainer.jl")
train()
for found in findings()
    println(found.code, " ", found.severity, " ", found.count, " ", get(found.details, "file", "-"))
end
println(report().version, " ", Int(report().coverage["preloaded"]))
for _ in 1:2
    try
        check()
        println("passed")
    catch error
        println(sprint(showerror, error::GPUShim.CheckError))
    end
end
"""
C = r"""
#include <dlfcn.h>
#include <gpushim.h>
#include <stdio.h>
#include <stdlib.h>

#define CALL(library, function) (__extension__(__typeof__(&function)) dlsym(library, #function))
#define GET CALL(core, gpushim_get)
int train(void);

int main(void) {
  void* core = dlopen("libgpushim.so", RTLD_NOW);
  CALL(dlopen(getenv("TRAINER"), RTLD_NOW), train)();
  const gpushim_value* list = CALL(core, gpushim_findings)();
  for (const gpushim_value* found = list->items; found != list->items + list->count; ++found) {
    const gpushim_value* file = GET(GET(found, "details"), "file");
    printf("%s %s %d %s\n", GET(found, "code")->string, GET(found, "severity")->string,
           (int)GET(found, "count")->integer, file ? file->string : "-");
  }
  CALL(core, gpushim_free)(list);
  const gpushim_value* report = CALL(core, gpushim_report)();
  printf("%s %d\n", GET(report, "version")->string, (int)GET(GET(report, "coverage"), "preloaded")->integer);
  for (int i = 0; i < 2; ++i) {
    list = CALL(core, gpushim_check)();
    puts(list->count == 0 ? "passed" : GET(list->items, "text")->string);
  }
}
"""
PROGRAMS = {
    "python": functools.partial(languages.python, PYTHON),
    **{name: functools.partial(languages.lua, LUA, interpreter=name) for name in LUAS},
    "julia": functools.partial(languages.julia, JULIA),
    "c": functools.partial(languages.c, C, LD_LIBRARY_PATH=CORE.parent),
}

pytestmark = pytest.mark.parametrize("language", full_except(PROGRAMS, "python", "luajit", "c"))


@pytest.fixture(scope="module")
def version():
    return languages.python("import gpushim; print(gpushim.__version__)").stdout.strip()


@pytest.mark.parametrize("preload", [False, True])
def test_faults(language, preload, version):
    result = PROGRAMS[language](preload=preload, STAND_IN_FAIL="cuInit=999x1", GPUSHIM_PRINT="error")
    assert result.stderr.startswith("gpushim: error[no-kernel-image]: libtrainer.so has no code for GPU 0"), result
    assert result.stdout == (
        f"retry-recovered warning 1 -\nno-kernel-image error 1 {trainer()}\n"
        f"{version} {int(preload)}\n{result.stderr}passed\n"
    )
    assert result.status == 0


@pytest.mark.parametrize("preload", [False, True])
def test_a_healthy_job_is_silent(language, preload, version):
    result = PROGRAMS[language](preload=preload, **HEALTHY)
    assert (result.status, result.stdout, result.stderr) == (0, f"{version} {int(preload)}\npassed\npassed\n", "")


def test_a_sites_release_serves_the_users_binding(language, version, tmp_path):
    other = "9" * len(version)
    site_core = tmp_path / "libgpushim.so"
    site_core.write_bytes(CORE.read_bytes().replace(f"{version}\0".encode(), f"{other}\0".encode()))
    result = PROGRAMS[language](LD_PRELOAD=site_core)
    assert result.stdout == f"no-kernel-image error 1 {trainer()}\n{other} 1\n{result.stderr}passed\n"
    assert result.codes == ["no-kernel-image"]
