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


KINDS = {"ptx": 1, "cubin": 2, "tile": 0x80, "concatenated": 0x100, "future": 0x4000}
ZSTD, LZ4 = 0x8000, 0x2000


def entry_header(kind, arch, *, header=64, size=8, packed=8, version=(9, 0), flags=ZSTD, unpacked=0):
    major, minor = (version[0] << 8 | version[1], 0) if kind == "tile" else version
    return struct.pack(
        "<HHIQIIHHIQQQQ", KINDS[kind], 0, header, size, packed, 0, minor, major, arch, 0, flags, 0, unpacked
    )


def wrapped(body):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def fatbin(*entries, **options):
    """A made-up fatbin, where nvcc would be too slow. Each entry is (kind, arch, unpacked size), and is compressed."""
    return wrapped(
        b"".join(entry_header(kind, arch, unpacked=size, **options) + bytes(8) for kind, arch, size in entries)
    )


def concatenated(*archs):
    """As `nvcc --concat` lays cubins out, but not compressed."""
    cubins = [image(f"sm_{arch}.cubin").read_bytes() for arch in archs]
    parts = b"".join(
        entry_header("cubin", arch, header=sum(map(len, cubins[:index])), size=len(cubins[index]), packed=0, flags=0)
        for index, arch in enumerate(archs)
    )
    payload = b"".join(cubins)
    outer = entry_header("concatenated", 0, header=72 + len(parts), size=len(payload), packed=0, flags=0)
    return wrapped(outer + struct.pack("<II", len(archs), 8 + len(parts)) + parts + payload)


def library_holding(path, data, section=".nv_fatbin"):
    blob = path.with_name(f"{path.name}.txt")
    blob.write_bytes(data)
    return library(path, f'asm(".section {section},\\"a\\"; .balign 8; .incbin \\"{blob}\\"; .previous");')


def library_exporting(path, options=None, **fatbins):
    """A library without a CUDA runtime that exports each fatbin by its name. `options` are those of `library`."""
    options = dict(options or {})
    parts = [f".balign 8; .globl {name}; {name}: .byte {','.join(map(str, data))};" for name, data in fatbins.items()]
    source = f'asm(".section .nv_fatbin,\\"a\\"; {" ".join(parts)} .previous");'
    return library(path, options.pop("source", "") + source, **options)
