#pragma once

#include "model/failed_start.h"

namespace gpushim::guards {

// `ulimit -v`, in bytes. Nothing when there is no limit.
std::optional<uint64_t> address_space_limit();

// Only what could have caused this failure is read.
std::optional<Confinement> read_confinement(const FailedCall& call);

}  // namespace gpushim::guards
