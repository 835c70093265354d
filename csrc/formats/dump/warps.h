// What each warp in a dump was doing, in addresses alone.
#pragma once

#include <vector>

#include "formats/dump/dump.h"
#include "formats/dump/tables.h"

namespace gpushim::dump {

struct Warp {
  RowId device;
  int exception = no_exception;
  uint64_t pc = 0;                     // 0 when unknown
  uint64_t entry = 0;                  // of its kernel; 0 when unknown
  std::array<uint64_t, 6> calls = {};  // the calls that led to `pc`, innermost first; 0 past the last
  std::optional<Index> block = {}, thread = {};
  int faulted_lanes = 0;
  bool has_error_pc = false;
  bool has_ended = false;  // it stands for warps of which only their SM's record of the fault is left
};

std::vector<Warp> read_warps(Tables& tables);

}  // namespace gpushim::dump
