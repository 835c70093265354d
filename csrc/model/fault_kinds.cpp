#include "model/fault_kinds.h"

#include <algorithm>

#include "formats/dump/dump.h"

namespace gpushim {
namespace {

// clang-format off
constexpr auto fault_kinds = std::to_array<FaultKind>({
    {700, {10, 14, 30}, "illegal-address", "used an illegal address",
     "check the indices and pointers that it is given", true},
    {0, {5}, "out-of-range", "used shared or local memory out of range",
     "check its indices, and the size of shared memory that the launch asks for"},
    {716, {6}, "misaligned-address", "used a misaligned address",
     "check its casts, and the alignment of its pointers"},
    {717, {7}, "address-space", "used an address in the wrong memory space",
     "check for an atomic or an asynchronous copy on local memory"},
    {0, {29}, "constant-address", "read constant memory out of range",
     "check its indices into parameters and constants"},
    {710, {12}, "assertion", "failed an assertion",
     "read the assertion's own message, and check the kernel's inputs"},
    {715, {4, 26, 27}, "illegal-instruction", "ran an illegal instruction",
     "check for a trap, and that its inline PTX and its barriers are right for this GPU"},
    {0, {dump::trapped}, "trap", "ran into a trap",
     "see what leads it to __trap(), or to a breakpoint"},
    {0, {25, 28}, "illegal-register", "used an illegal register",
     "check that its inline PTX is right for this GPU"},
    {718, {8, 23, 24}, "invalid-pc", "jumped to an invalid address",
     "check its function pointers and virtual calls"},
    {714, {9, 33, 35}, "stack-overflow", "overflowed its stack",
     "recurse less, or raise cudaLimitStackSize"},
    {0, {19}, "stack-corruption", "overwrote its stack",
     "check its indices into local arrays"},
    {0, {17}, "cluster-out-of-range", "used its cluster's shared memory out of range",
     "check its indices, and the rank of the block that it addresses"},
    {0, {18, 34}, "block-not-present", "addressed a block of its cluster that is not running",
     "synchronise the cluster before a block uses another's memory, and before it ends"},
    {0, {20}, "tensor-memory", "used tensor memory that it had not allocated",
     "check its tensor memory's addresses"},
    {721, {21}, "tensor-memory-leak", "ended without freeing its tensor memory",
     "free tensor memory on every path"},
    {0, {22}, "needs-newer-driver", "called a function that needs a newer driver",
     "update the driver"},
    {0, {31}, "barrier", "misused a barrier",
     "check the arrivals against the count that the barrier expects"},
    {702, {}, "timeout", "ran past the time limit",
     "split its work, or use a GPU that drives no display"},
    {719, {}, "unknown", "trapped or faulted",
     "check for a trap or an index out of range; if only this GPU fails, tell an administrator", true},
});
// clang-format on

template <class Matches>
const FaultKind* first_kind(int code, Matches matches) {
  const auto* found = std::ranges::find_if(fault_kinds, matches);
  return code != 0 && found != fault_kinds.end() ? found : nullptr;
}

}  // namespace

const FaultKind* fault_kind_of_error(driver::Result error) {
  return first_kind(error, [&](const FaultKind& kind) { return kind.error == error; });
}

const FaultKind* fault_kind_of_exception(int exception) {
  return first_kind(exception,
                    [&](const FaultKind& kind) { return std::ranges::count(kind.exceptions, exception) != 0; });
}

}  // namespace gpushim
