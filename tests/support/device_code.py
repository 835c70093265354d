"""Builds device code with nvcc. Targets are written as "sm_80+sm_90a+compute_90"."""

import shutil
import struct
from pathlib import Path

from .libraries import library
from .tools import build, program

COMPRESSED = ("-Xfatbin=-compress-all",)


def toolkit_libraries():
    return Path(program("nvcc")).resolve().parents[1] / "lib64"


def gencode(targets):
    return [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in targets.split("+")]


def image(name, *flags):
    """A cubin, fatbin or PTX file, by a name such as "sm_80+compute_80.fatbin"."""
    targets, form = name.split(".")
    return build(name, "kernel.cu", f"-{form}", "-DKERNEL=store", *gencode(targets), *flags)


def cuda_object(targets, *flags, kernel="store"):
    defines = [f"-DKERNEL={kernel}"] if kernel else []
    return build("kernel.o", "kernel.cu", "-c", "-Xcompiler=-fPIC", *defines, *gencode(targets), *flags)


def cuda_library(path, *parts, **options):
    """Each part is an object, or the targets of one more kernel."""
    objects = [
        cuda_object(part, kernel="store" + "x" * index) if isinstance(part, str) else part
        for index, part in enumerate(parts)
    ]
    runtime = options.pop("runtime", "libcudart_static.a")
    return library(path, links=[*objects, toolkit_libraries() / runtime], cxx=True, **options)


def place(built, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(built, path))


def fatbin(*entries):
    """For sizes and numbers that nvcc is too slow to make. An entry is (kind, arch, unpacked size), and is zstd."""
    kinds = {"ptx": 1, "cubin": 2}
    body = b"".join(
        struct.pack("<HHIQIIHHIQQQQ8x", kinds[kind], 0, 64, 8, 8, 0, 0, 9, arch, 0, 0x8000, 0, size)
        for kind, arch, size in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def library_holding(path, data, section=".nv_fatbin"):
    blob = path.with_name(f"{path.name}.txt")
    blob.write_bytes(data)
    return library(path, f'asm(".section {section},\\"a\\"; .balign 8; .incbin \\"{blob}\\"; .previous");')


def library_exporting(path, options=None, **fatbins):
    """It has these fatbins, each under its name, and no runtime. `options` are those of `library`."""
    options = dict(options or {})
    parts = [f".balign 8; .globl {name}; {name}: .byte {','.join(map(str, data))};" for name, data in fatbins.items()]
    source = f'asm(".section .nv_fatbin,\\"a\\"; {" ".join(parts)} .previous");'
    return library(path, options.pop("source", "") + source, **options)
