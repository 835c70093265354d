"""The child's side of the GPU test: PTX through the driver API, so that it needs no toolkit and no framework."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Iterator
from ctypes import POINTER, addressof, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

ROUNDS = 50
BLOCK = 256
THREADS = 1 << 20  # enough blocks to reach every multiprocessor
# Threads share so few inputs that Python can compute the answers. A prime, so that a wrong address bit shows.
INPUTS = 4093
STEPS = 32

# Integer and floating-point steps, all exact. The old target and version suit every driver from CUDA 9 on.
PTX = f"""
.version 6.0
.target sm_35
.address_size 64

.visible .entry scramble(.param .u64 inputs, .param .u64 outputs)
{{
    .reg .u32 %index, %x, %a, %b, %step;
    .reg .u64 %address;
    .reg .f32 %f;
    .reg .pred %again;

    mov.u32 %a, %ctaid.x;
    mov.u32 %b, %tid.x;
    mad.lo.u32 %index, %a, {BLOCK}, %b;
    rem.u32 %a, %index, {INPUTS};
    ld.param.u64 %address, [inputs];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %a, 4, %address;
    ld.global.u32 %x, [%address];
    mov.u32 %step, 0;
STEP:
    mad.lo.u32 %x, %x, 1664525, 1013904223;
    shr.u32 %a, %x, 22;
    cvt.rn.f32.u32 %f, %a;
    fma.rn.f32 %f, %f, %f, %f;
    cvt.rzi.u32.f32 %a, %f;
    xor.b32 %x, %x, %a;
    add.u32 %step, %step, 1;
    setp.lt.u32 %again, %step, {STEPS};
    @%again bra STEP;

    ld.param.u64 %address, [outputs];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %index, 4, %address;
    st.global.u32 [%address], %x;
    ret;
}}
"""

SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemcpyHtoD_v2": [c_uint64, c_char_p, c_size_t],
    "cuMemsetD32_v2": [c_uint64, c_uint, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
    "cuCtxSynchronize": [],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
}


class DriverError(Exception):
    """Its arguments are the function and the code."""


def scramble(x: int) -> int:
    for _ in range(STEPS):
        x = (x * 1664525 + 1013904223) & 0xFFFFFFFF
        x ^= (x >> 22) ** 2 + (x >> 22)
    return x


def main(index: int) -> Iterator[dict[str, Any]]:
    driver = ctypes.CDLL("libcuda.so.1")
    if absent := [name for name in SIGNATURES if not hasattr(driver, name)]:
        yield {"absent": absent[0]}
        return
    try:
        yield from _test(driver, index)
    except DriverError as error:
        yield {"call": error.args[0], "code": error.args[1]}


def _test(driver: ctypes.CDLL, index: int) -> Iterator[dict[str, Any]]:
    def call(name: str, *arguments: object) -> None:
        function = getattr(driver, name)
        function.argtypes = SIGNATURES[name]
        if code := function(*arguments):
            raise DriverError(name, code)

    seeds = array("I", [number * 2654435761 & 0xFFFFFFFF for number in range(INPUTS)])
    expected = (array("I", map(scramble, seeds)) * (THREADS // INPUTS + 1))[:THREADS]

    yield {"stage": "creating a context"}
    device, context, module, kernel = c_int(), c_void_p(), c_void_p(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), index)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)

    yield {"stage": "loading the kernel"}
    inputs, outputs = c_uint64(), c_uint64()
    call("cuModuleLoadData", byref(module), PTX.encode())
    call("cuModuleGetFunction", byref(kernel), module, b"scramble")
    call("cuMemAlloc_v2", byref(inputs), INPUTS * 4)
    call("cuMemAlloc_v2", byref(outputs), THREADS * 4)
    call("cuMemcpyHtoD_v2", inputs, seeds.tobytes(), INPUTS * 4)
    parameters = (c_void_p * 2)(addressof(inputs), addressof(outputs))

    yield {"stage": "running the kernel"}
    results = array("I", bytes(THREADS * 4))
    wrong_rounds, first_wrong = 0, None
    for _ in range(ROUNDS):
        call("cuMemsetD32_v2", outputs, 0, THREADS)  # or a launch that did nothing would pass
        call("cuLaunchKernel", kernel, THREADS // BLOCK, 1, 1, BLOCK, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
        call("cuMemcpyDtoH_v2", results.buffer_info()[0], outputs, THREADS * 4)
        if results != expected:
            wrong_rounds += 1
            first_wrong = first_wrong or next(
                f"value {place} is {got:#010x}, and the CPU's is {right:#010x}"
                for place, (got, right) in enumerate(zip(results, expected))
                if got != right
            )
    yield {"stage": "exiting", "rounds": ROUNDS, "wrong_rounds": wrong_rounds, "first_wrong": first_wrong}
