// Where CPython keeps what a traceback needs, in bytes from the start of each struct, on 64-bit Linux. A minor release
// keeps its layout for good. The names in the comments are those of CPython's headers.
#pragma once

#include <array>
#include <cstdint>

namespace gpushim::trail {

struct PythonLayout {
  uint8_t minor;
  uint8_t header;  // the size of PyObject, whose last word is the type: 16, or 32 in a free-threaded build
  // PyThreadState. In 3.11 and 3.12 `frame` leads to a _PyCFrame, which has the frame at `inner_frame`.
  uint8_t frame;
  int8_t inner_frame;
  // PyFrameObject, or from 3.11 _PyInterpreterFrame, whose `instruction` is a pointer and not an index.
  uint8_t caller, code, instruction, owner;
  // PyCodeObject
  uint8_t file, name, first_line, line_table, bytecode;
  // PyASCIIObject and PyCompactUnicodeObject: their sizes, and the lowest bit of `state.kind`.
  uint8_t ascii_text, wide_text, kind_bit;
  // Where each thread has a copy of the bytecode: the frame's `tlbc_index`, and the code's `co_tlbc`.
  uint8_t copy_index = 0, copies = 0;
};

inline constexpr auto python_layouts = std::to_array<PythonLayout>({
    {9, 16, 24, -1, 24, 32, 104, 0, 104, 112, 40, 120, 0, 48, 72, 2},
    {10, 16, 24, -1, 24, 32, 96, 0, 104, 112, 40, 120, 0, 48, 72, 2},
    {11, 16, 56, 8, 48, 32, 56, 69, 112, 120, 72, 136, 184, 48, 72, 2},
    {12, 16, 56, 0, 8, 0, 56, 70, 112, 120, 68, 136, 192, 40, 56, 2},
    {13, 16, 72, -1, 8, 0, 56, 70, 112, 120, 68, 136, 200, 40, 56, 2},
    {13, 32, 72, -1, 8, 0, 56, 70, 128, 136, 84, 152, 216, 56, 72, 2},
    {14, 16, 72, -1, 8, 0, 56, 74, 112, 120, 68, 136, 208, 40, 56, 2},
    {14, 32, 72, -1, 8, 0, 56, 78, 128, 136, 84, 152, 232, 56, 72, 8, 72, 224},
});

}  // namespace gpushim::trail
