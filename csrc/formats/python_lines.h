// CPython's tables from a function's instructions to its lines. PyCode_Addr2Line reads them too, but in some builds it
// needs the GIL, which a launching thread may not hold.
#pragma once

#include "base/bytes.h"

namespace gpushim::python {

// The line of the instruction `offset` bytes into the bytecode of Python 3.`minor`, or 0 if it has none.
int line_of(int minor, Bytes table, int first_line, int64_t offset);

}  // namespace gpushim::python
