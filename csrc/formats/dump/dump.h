// Reads a CUDA core dump: which kernels faulted or were running, and where.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace gpushim::dump {

using Index = std::array<uint32_t, 3>;

// Of cudadebugger.h's exception numbers, those that the reader treats apart.
inline constexpr int no_exception = 0;
inline constexpr int unknown_exception = -1;
inline constexpr int trapped = -2;  // no exception is recorded for __trap(), so this number is our own
inline constexpr int failed_assertion = 12;

struct Place {
  std::string kernel;    // its symbol, mangled; empty when the dump does not tell
  std::string function;  // the symbol of the device function that the kernel had called, or empty
  std::string source;    // a path, or empty without line information
  int line = 0;
  uint64_t pc = 0;
  uint64_t offset = 0;                    // of `pc` in the function, or else in the kernel
  std::vector<std::string> callers = {};  // each "path:line" into which this line was inlined, innermost first
};

// The warps that are at one place, in one state.
struct Site {
  int device = 0;  // the dump's id for it, which need not be the process's CUDA ordinal
  std::string gpu_name;
  int exception = no_exception;
  Place place;
  std::optional<Index> block, thread;  // the lowest among the warps
  int warps = 0;                       // 0 when they had all ended before the dump was taken
  int pci_bus = 0;
  int faulted_lanes = 0;  // in `thread`'s warp. With more than one, any of them may be the guilty one
  bool is_exact = true;   // false when the GPU gave no faulting PC, and `place` is only where the warp stopped
};

// In each list exact sites come first, and then those with most warps. Both are empty after an error.
struct Reading {
  std::vector<Site> faults;
  std::vector<Site> running;
  Error error;
};

// By its first bytes alone.
bool is_dump(Bytes bytes);

// `release` is called with `dump` every so often, so that the caller can drop a large mapped file from memory.
Reading read(Bytes dump, void (*release)(Bytes) = nullptr);

}  // namespace gpushim::dump
