import shutil

import pytest

from support.languages import lua
from support.tools import build, tool_file

JOB = """
local gpushim = require "gpushim"
local ffi = require "ffi"
ffi.cdef "int answer(void);"
print(ffi.load(os.getenv("LIBRARY")).answer())
for _, found in ipairs(gpushim.findings()) do
  if found.severity ~= "note" then print(found.code, found.details.file, found.details.kernel) end
end
print((pcall(gpushim.check)))
"""


def job(architecture, preload):
    library = build("libunchecked.so", "bindings/unchecked_launch.cu", architecture)
    # A GPU machine without a network can be given the one file.
    luajit = shutil.which("luajit") or tool_file("luajit/luajit")
    return library, lua(JOB, interpreter=luajit, LIBRARY=library, preload=preload)


@pytest.mark.parametrize("preload", [False, True])
def test_luajit_reads_the_finding_for_a_library_of_the_wrong_architecture(preload):
    library, result = job("-gencode=arch=compute_75,code=sm_75", preload)
    assert result.stdout == f"0\nno-kernel-image\t{library}\twrite_answer\nfalse\n", result


@pytest.mark.parametrize("preload", [False, True])
def test_the_right_architecture_is_silent(preload):
    _, result = job("-arch=native", preload)
    assert (result.status, result.stdout, result.stderr) == (0, "42\ntrue\n", "")
