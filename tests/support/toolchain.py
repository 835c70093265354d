"""The toolkits, stand-ins and runners that the tests of `gpushim toolchain` share."""

import os
from pathlib import Path

import pytest

from .process import cli, run
from .tools import program, tool_file

K2_ARCHS = "3.5;5.0;5.2;6.0;6.1;7.0;7.5;8.0;8.6+PTX"
STEERING = (
    "CC CXX CUDAHOSTCXX CUDACXX CUDA_HOME CUDA_PATH PYTORCH_NVCC NVCC_CCBIN NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS "
    "TORCH_CUDA_ARCH_LIST CUDAARCHS CUDAFLAGS CXXFLAGS CONDA_PREFIX TORCH_DONT_CHECK_COMPILER_ABI CPATH "
    "CPLUS_INCLUDE_PATH LIBRARY_PATH"
)


@pytest.fixture
def nvcc12():
    return tool_file("nvcc-12.0/bin/nvcc")


@pytest.fixture
def nvcc13():
    path = Path(program("nvcc"))
    return path if "release 13." in run(path, "--version").stdout else pytest.skip("nvcc 13 is not on PATH")


@pytest.fixture
def gcc13():
    return tool_file("gcc-13/bin/*-g++")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """A site-packages whose stub hides any real PyTorch. The variables that affect a build are cleared."""
    for name in STEERING.split():
        monkeypatch.delenv(name, raising=False)
    # A list is needed where there is no GPU, and a short one keeps the trial builds short.
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}:{os.environ.get('PYTHONPATH', '')}")
    write(tmp_path / "site/torch/__init__.py", "raise SystemExit('PyTorch was imported')")
    return tmp_path / "site"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return path


def install_pytorch(site, cuda, version="2.1.0", standard=201703, builder=""):
    """Writes only the files of PyTorch that `gpushim toolchain` reads. tests/slow uses a real PyTorch."""
    write(site / "torch/version.py", f"__version__ = '{version}'\ndebug = False\ncuda = {cuda!r}\nhip = None\n")
    write(
        site / "torch/include/ATen/ATen.h", f"#if !defined(_MSC_VER) && __cplusplus < {standard}L\n#error old\n#endif\n"
    )
    write(
        site / "torch/include/c10/util/C++17.h", "#if defined(__GNUC__) && \\\n __GNUC__ < 9\n#error \\\n old\n#endif\n"
    )
    known = ",\n".join(map(repr, [*K2_ARCHS.removesuffix("+PTX").split(";"), "9.0"]))
    names = "('Ampere', '8.0;8.6+PTX'), ('Blackwell', '10.0;12.0+PTX')"
    write(site / "torch/utils/cpp_extension.py", f"{names}\nsupported_arches = [{known}]\n{builder}")


def gcc_claiming(path, version):
    """The system's g++, made to report another version, since few releases can be installed."""
    banner = f"{path.name} (GCC) {version} 20120313 (Red Hat {version}-23)"
    return script(path, f'[ "$1" = --version ] && echo "{banner}" || exec {program("g++")} "$@"')


def first_on_path(*programs):
    return ":".join([*(str(each.parent) for each in programs), os.environ["PATH"]])


def review(nvcc, *arguments, **variables):
    result = cli("toolchain", "--json", *arguments, **{"PATH": first_on_path(nvcc), **variables})
    assert result.stderr == ""
    report = result.json()
    report["codes"] = [(finding["code"], finding["severity"]) for finding in report["findings"]]
    report["tools"] = {tool["role"]: tool for tool in report["tools"]}
    assert result.status == any(severity == "error" for _, severity in report["codes"])
    return report


def compile_with(tmp_path, *command, **variables):
    source = write(tmp_path / "kernel.cu", "#include <ATen/ATen.h>\n__global__ void scale(float* x) { *x *= 2; }\n")
    write(tmp_path / "empty/ATen/ATen.h", "")
    includes = [f"-I{tmp_path / 'site/torch/include'}", f"-I{tmp_path / 'empty'}"]
    return run(*command, *includes, "-c", source, "-o", tmp_path / "kernel.o", **variables)
