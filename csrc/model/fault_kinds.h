// The ways in which a kernel faults. The driver's error tells a few apart, and a core dump tells more.
#pragma once

#include <array>

#include "model/driver_errors.h"

namespace gpushim {

// Arrays and not pointers, which every process that loads the core would have to relocate.
// NOLINTBEGIN(modernize-avoid-c-arrays)
struct FaultKind {
  driver::Result error;           // 0 if only a dump shows it
  std::array<int, 4> exceptions;  // of cudadebugger.h; 0 past the last
  char name[24];
  char deed[56];
  char advice[96];
  bool may_be_copy = false;
};
// NOLINTEND(modernize-avoid-c-arrays)

// Null for an error that is no kernel's doing, and for an exception that is not known.
const FaultKind* fault_kind_of_error(driver::Result error);
const FaultKind* fault_kind_of_exception(int exception);

}  // namespace gpushim
