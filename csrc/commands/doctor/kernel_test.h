#pragma once

namespace gpushim::commands {

// The child's side of check_gpu().
void run_test_kernel(int index);

}  // namespace gpushim::commands
