"""Builds small libraries in place, and lays them out as installers do."""

import base64
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from .tools import TOOLS, build, tool_file

EXTENSION = sysconfig.get_config_var("EXT_SUFFIX")


def library(path, source="", *, links=(), run_path=None, flags=(), cxx=False, soname=None):
    """Compiles `source` to `path`. The loader will not find `links` unless `run_path` leads to them."""
    flags = [*flags, f"-Wl,-soname,{soname or path.name}", "-Wl,--no-as-needed", *links, "-Wl,--as-needed"]
    if run_path:
        flags.append(f"-Wl,--enable-new-dtags,-rpath,{run_path}")
    built = _build_text("built.so", source, ".cpp" if cxx else ".c", *flags)
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(built, path))


def executable(source, *flags, suffix=".c"):
    return _build_text("job", source, suffix, "-D_GNU_SOURCE", *flags, "-pthread", "-ldl")


def _build_text(output, source, suffix, *flags):
    with tempfile.NamedTemporaryFile("w", suffix=suffix) as file:
        print(source, file=file, flush=True)
        return build(output, file.name, *flags)


def defining(*names):
    return "".join(f"void {name}(void) {{}}\n" for name in names)


def calling(name):
    return f"void {name}(void); void use_it(void) {{ {name}(); }}\n"


def extension(folder, name, source="", **options):
    module = f"""
        #include <Python.h>
        static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}"}};
        PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModuleDef_Init(&definition); }}
    """
    flags = [f"-I{sysconfig.get_path('include')}", *options.pop("flags", ())]
    return library(folder / f"{name}{EXTENSION}", module + source, flags=flags, **options)


def record(site, name, version, folder, *, requires=(), installer="pip"):
    """Writes the dist-info of a pip package that owns the files now under `site`/`folder`."""
    info = site / f"{name}-{version}.dist-info"
    info.mkdir()
    requirements = "".join(f"Requires-Dist: {each}\n" for each in requires)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}")
    (info / "INSTALLER").write_text(f"{installer}\n")
    rows = (f"{file.relative_to(site)},{_hash_and_size(file)}\n" for file in (site / folder).rglob("*"))
    (info / "RECORD").write_text("".join(rows))


def _hash_and_size(file):
    if not file.is_file() or file.is_symlink():
        return ","
    content = file.read_bytes()
    return f"sha256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')},{len(content)}"


def on_python_path(site):
    return os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))


def from_pypi(*requirements):
    """A site directory with these packages, downloaded once. They may be gigabytes."""
    site = TOOLS / "pypi" / "+".join(requirements) / "site-packages"
    if not site.exists():
        command = [sys.executable, "-m", "pip", "install", "-q", "--target", site, *requirements]
        if subprocess.run(command).returncode != 0:
            pytest.skip(f"{' and '.join(requirements)} cannot be installed")
    return site


def site_with_torch():
    """The site-packages of this Python's PyTorch, or of a downloaded one."""
    own = find_spec("torch")
    return Path(own.origin).parents[1] if own else from_pypi("torch==2.11.0")


def variables_for_torch():
    """Empty if this Python has PyTorch: on PYTHONPATH, its site-packages could hide the gpushim under test."""
    return {} if find_spec("torch") else {"PYTHONPATH": on_python_path(site_with_torch())}


def real_nvjitlink(release):
    return tool_file(f"nvjitlink-{release}*/nvidia/nvjitlink/lib/libnvJitLink.so.12")


def cusparse_wheel(site):
    """A stand-in for cuSPARSE 12.3, linked as NVIDIA's is, beside the real nvJitLink 12.4."""
    own = site / "nvidia/nvjitlink/lib/libnvJitLink.so.12"
    own.parent.mkdir(parents=True)
    own.symlink_to(real_nvjitlink("12.4"))
    record(site, "nvidia_nvjitlink_cu12", "12.4.127", "nvidia/nvjitlink")
    path = site / "nvidia/cusparse/lib/libcusparse.so.12"
    return library(path, calling("__nvJitLinkCreate_12_4"), links=[own], run_path="$ORIGIN/../../nvjitlink/lib")


def cudnn_install(folder, release=None, parts=("graph", "ops")):
    """Stand-ins laid out as cuDNN 9 is: libcudnn opens its parts by name. A `release` goes in the files' names."""
    opens = "".join(f'dlopen("libcudnn_{part}.so.9", RTLD_NOW);' for part in ("graph", "ops", "engines_extra"))
    sources = {f"libcudnn_{part}": "" for part in parts}
    sources["libcudnn"] = f"#include <dlfcn.h>\nint cudnnCreate(void) {{ {opens} return 0; }}"
    for stem, source in sources.items():
        name = f"{stem}.so.9"
        file = folder / (f"{stem}.so.{release}" if release else name)
        library(file, f'{source}\nconst char* origin = "{folder}";', soname=name, run_path="$ORIGIN")
        if release:
            (folder / name).symlink_to(file.name)
    return folder


def cudnn_wheel(site):
    folder = cudnn_install(site / "nvidia/cudnn/lib")
    record(site, "nvidia_cudnn_cu12", "9.1.0.70", "nvidia/cudnn")
    return folder


def torch_wheel(site, start_up="", **options):
    """A package that loads its libtorch_cuda.so after running `start_up`."""
    main = library(site / "torch/lib/libtorch_cuda.so", **options)
    (site / "torch/version.py").write_text("__version__ = '2.9.0+cu130'\ncuda = '13.0'\n")
    (site / "torch/__init__.py").write_text(f"import ctypes\n{start_up}\nctypes.CDLL({str(main)!r})\n")
