"""What each layer of the source may know and do."""

import re
import subprocess

import pytest

from support.process import CORE, ROOT, run

# Memory, text, and C++'s own run-time support.
WITHOUT_SYSTEM_CALLS = (
    r"_Z|__cxa_|__gxx_|_Unwind_|__stack_chk_fail|mem|str|reg(comp|exec|free)|free$|snprintf|to(lower|upper)"
)


def output_of(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


def imports_of(layer, folder):
    """What all of a layer's functions need from the C library, once base, formats and model are linked in."""
    archive = ROOT / f"build/cmake/libgpushim_{layer}.a"
    roots = [f"-Wl,-u,{name}" for name in re.findall(r" T (\w+)", output_of("nm", archive))]
    assert roots
    linked = folder / "layer.so"
    output_of(
        "g++", "-shared", "-Wl,--gc-sections", *roots, archive, archive.with_name("libgpushim_common.a"), "-o", linked
    )
    names = re.findall(r" U (\w+)", output_of("nm", "-D", linked))
    return {name for name in names if not re.match(WITHOUT_SYSTEM_CALLS, name) or "gpushim" in name}


def test_the_rules_make_no_system_call(tmp_path):
    assert imports_of("explain", tmp_path) == set()
    assert {"open", "dlopen"} <= imports_of("evidence", tmp_path)


@pytest.mark.parametrize("word", [b"libnvidia-ml", b"nvmlInit", b".dist-info", b"conda-meta"])
def test_the_core_knows_neither_nvml_nor_package_lists(word):
    assert word not in CORE.read_bytes()
    assert word in (CORE.parents[1] / "bin" / "gpushim").read_bytes()


@pytest.mark.parametrize(
    ("layer", "included", "is_allowed"),
    [
        ("preload", "model", True),
        ("preload", "explain", False),
        ("preload", "machine", False),
        ("explain", "packages", False),
        ("base", "model", False),
        ("commands", "explain", True),
        ("commands", "preload", False),
    ],
)
def test_the_build_refuses_a_forbidden_include(layer, included, is_allowed, tmp_path):
    for folder in [layer, included]:
        (tmp_path / folder).mkdir()
    (tmp_path / layer / "file.cpp").write_text(f'#include <sys/stat.h>\n#include "{included}/file.h"\n')
    result = run("cmake", f"-DSOURCES={tmp_path}", "-P", ROOT / "cmake/check_layers.cmake")
    assert (result.status == 0, f"may not include {included}/" in result.stderr) == (is_allowed, not is_allowed)
