"""Writes CUDA core dumps, laid out as cudacoredump.h has them. A real one holds NVIDIA's own code, so none is kept."""

import struct
from dataclasses import dataclass, field

from .tools import build

OUT_OF_RANGE, MISALIGNED, ASSERTION, ILLEGAL_ADDRESS = 5, 6, 12, 14
BASE = 0x7F12_0000_0000
KINDS = {
    "memory": 2,
    "cubin": 7,
    "frames": 8,
    "devices": 9,
    "contexts": 10,
    "sms": 11,
    "grids": 12,
    "blocks": 13,
    "warps": 14,
    "lanes": 15,
    "modules": 16,
}
# The size of a row in each table, by driver. Drivers before 555 record no fault in an SM's row.
_OLDEST = {"devices": 80, "contexts": 40, "modules": 8, "grids": 120, "sms": 8, "blocks": 40, "warps": 40, "lanes": 48}
ROW_SIZES = {
    535: {**_OLDEST, "frames": 24},
    580: {**_OLDEST, "devices": 88, "grids": 136, "sms": 48, "blocks": 56, "warps": 64, "lanes": 56, "frames": 24},
}
ROW_SIZES[999] = {kind: size + 24 for kind, size in ROW_SIZES[580].items()}
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")


def elf(sections, *, kind=4, overflow=False):
    """A section is (name, type, bytes, link, info, row size), and the first has index 1. The names come last."""
    names, body, headers = bytearray(1), bytearray(), []
    for name, type_, data, link, info, row_size in [*sections, (".shstrtab", 3, names, 0, 0, 0)]:
        name_offset = len(names) if name else 0
        names += f"{name}\0".encode() if name else b""
        headers.append(SECTION.pack(name_offset, type_, 0, 0, 64 + len(body), len(data), link, info, 1, row_size))
        body += data
    count = len(headers) + 1
    overflow = overflow or count >= 0xFF00
    zeroth = SECTION.pack(0, 0, 0, 0, 0, count * overflow, (count - 1) * overflow, 0, 0, 0)
    counts = (0, 0xFFFF) if overflow else (count, count - 1)
    header = struct.pack("<HHIQQQIHHHHHH", kind, 190, 1, 0, 0, 64 + len(body), 0, 64, 0, 0, 64, *counts)
    return b"\x7fELF\2\1\1\x33".ljust(16, b"\0") + header + body + zeroth + b"".join(headers)


@dataclass
class Cubin:
    """Relocated, as in a dump. `cubin[symbol]` is a function's address."""

    data: bytes
    functions: dict  # of (address, size)

    def __getitem__(self, symbol):
        return self.functions[symbol][0]


def made_up_cubin(*kernels, base=BASE, functions=None, sections=None):
    """Each kernel takes 0x1000 bytes. `functions` maps device functions' symbols to their (address, size)."""
    placed = {name: (base + 0x1000 * index, 0x1000) for index, name in enumerate(kernels)} | (functions or {})
    names, symbols = bytearray(1), bytearray(SYMBOL.size)
    for name, (address, size) in placed.items():
        symbols += SYMBOL.pack(len(names), 0x12, 0x10 * (name in kernels), 1, address, size)
        names += name.encode(errors="surrogateescape") + b"\0"
    parts = [(".strtab", 3, names, 0, 0, 0), (".symtab", 2, symbols, 1, 0, SYMBOL.size)]
    parts += [(name, 1, data, 0, 0, 0) for name, data in (sections or {}).items()]
    return Cubin(elf(parts, kind=2), placed)


def relocated(path, base=BASE):
    """A cubin from nvcc or ptxas, with its symbols and its line table given addresses as the driver gives them."""
    data = bytearray(path.read_bytes())
    (table,), (count, names_index) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<HH", data, 60)
    headers = [SECTION.unpack_from(data, table + SECTION.size * index) for index in range(count)]

    def text(section, offset):
        start = headers[section][4] + offset
        return data[start : data.index(0, start)].decode()

    def rows(header):
        return range(header[4], header[4] + header[5], header[9])

    by_name = {text(names_index, header[0]): header for header in headers}
    addresses, functions = [], {}
    for at in rows(by_name[".symtab"]):
        name, info, other, section, value, size = SYMBOL.unpack_from(data, at)
        if 0 < section < count and text(names_index, headers[section][0]).startswith(".text."):
            value += base + headers[section][4]
            SYMBOL.pack_into(data, at, name, info, other, section, value, size)
            if info & 15 == 2:
                functions[text(by_name[".symtab"][6], name)] = (value, size)
        addresses.append(value)
    for form in {".rel.debug_line", ".rela.debug_line"} & set(by_name):
        for at in rows(by_name[form]):
            offset, _, symbol = struct.unpack_from("<QII", data, at)
            place = by_name[".debug_line"][4] + offset
            (addend,) = struct.unpack_from("<q", data, at + 16 if form.startswith(".rela") else place)
            struct.pack_into("<Q", data, place, addresses[symbol] + addend)
    return Cubin(bytes(data), functions)


def compiled_cubin(*flags):
    """The kernels of fixtures/lines.cu."""
    return relocated(build("lines.cubin", "lines.cu", "-cubin", *flags))


@dataclass
class Warp:
    pc: int  # where its lanes stopped
    kernel: int = 0  # its grid's entry address; 0 leaves the grid out
    block: tuple = (0, 0, 0)
    thread: tuple = (0, 0, 0)  # of its first lane
    lanes: int = 32  # 0 leaves their table out
    exception: int = 0
    faulted: tuple = (0,)  # the lanes that have the exception
    error_pc: int = 0
    active: int = 0xFFFF_FFFF  # the other lanes are at the kernel's entry
    returns: tuple = ()
    is_broken: bool = False  # stopped at a trap


def faulted_warp(pc, exception=ILLEGAL_ADDRESS, **options):
    """Its lanes have gone a little past the fault, as real ones do."""
    return Warp(pc + 0x10, exception=exception, error_pc=pc, **options)


@dataclass
class Gpu:
    cubins: list
    warps: list = ()  # each gets an SM and a block of its own
    ended: list = ()  # (exception, PC) of faults whose warps are gone, as after a bad write
    name: str = "NVIDIA H100"
    id: int = 0
    pci_bus: int = 0


@dataclass
class _Writer:
    row_sizes: dict
    sections: list = field(default_factory=list)

    def add(self, kind, data, parent=0, row=0, row_size=0):
        self.sections.append(("", 0x8000_0000 + KINDS[kind], data, parent, row, row_size))
        return len(self.sections)

    def table(self, kind, rows, parent=0, row=0):
        """Fields that gpushim does not read are filled with noise."""
        size = self.row_sizes[kind]
        return self.add(kind, b"".join(each.ljust(size, b"\xa5")[:size] for each in rows), parent, row, size)

    def warp(self, warp, grid, sms, row):
        blocks = self.table("blocks", [struct.pack("<Q3I", grid, *warp.block)], sms, row)
        state = struct.pack(
            "<Q5I", warp.error_pc or 0xBAD, 0, 0xFFFF_FFFF, warp.active, warp.is_broken, bool(warp.error_pc)
        )
        warps = self.table("warps", [state], blocks)
        if not warp.lanes:
            return
        x, y, z = warp.thread
        rows = []
        for lane in range(warp.lanes):
            pc = warp.pc if warp.active >> lane & 1 else warp.kernel
            rows.append(struct.pack("<QQ4Ii", pc, 0, lane, x + lane, y, z, warp.exception * (lane in warp.faulted)))
        lanes = self.table("lanes", rows, warps)
        frames = [struct.pack("<QQI", 0, address, level) for level, address in enumerate(warp.returns)]
        for lane in range(warp.lanes if frames else 0):
            self.table("frames", frames, lanes, lane)

    def gpu(self, gpu, devices, row):
        contexts = self.table("contexts", [b""], devices, row)
        modules = self.table("modules", [b""] * len(gpu.cubins), contexts)
        for index, cubin in enumerate(gpu.cubins):
            self.add("cubin", cubin.data, modules, index)
        grids = {entry: 7 + index for index, entry in enumerate(sorted({warp.kernel for warp in gpu.warps} - {0}))}
        self.table("grids", [struct.pack("<Q16xQ", grid, entry) for entry, grid in grids.items()], devices, row)
        faults = [*((warp.exception, warp.error_pc) for warp in gpu.warps), *gpu.ended, (0, 0)]
        rows = [struct.pack("<IIiIQ", sm, 0, exception, bool(pc), pc) for sm, (exception, pc) in enumerate(faults)]
        sms = self.table("sms", rows, devices, row)
        for sm, warp in enumerate(gpu.warps):
            self.warp(warp, grids.get(warp.kernel, 0), sms, sm)


def dump_sections(*gpus, driver=580):
    """For elf(), so that a test can change them first."""
    writer, strings, rows = _Writer(ROW_SIZES[driver]), bytearray(1), []
    for gpu in gpus:
        rows.append(struct.pack("<Q16xII32xI", len(strings), gpu.id, gpu.pci_bus, 16))
        strings += gpu.name.encode() + b"\0"
    writer.sections.append((".strtab", 3, strings, 0, 0, 0))
    writer.add("memory", b"\xa5" * 100)
    devices = writer.table("devices", rows)
    for row, gpu in enumerate(gpus):
        writer.gpu(gpu, devices, row)
    return writer.sections


def dump(*gpus, driver=580, overflow=False):
    return elf(dump_sections(*gpus, driver=driver), overflow=overflow)


def dump_of_fault(kernel, exception=ILLEGAL_ADDRESS, *, block=(3, 0, 0), thread=(17, 0, 0), **gpu):
    """The usual case: one thread of the kernel with this symbol has faulted."""
    cubin = made_up_cubin("innocent", kernel)
    warp = faulted_warp(cubin[kernel] + 0x40, exception, kernel=cubin[kernel], block=block, thread=thread)
    return dump(Gpu([cubin], [warp], **gpu))
