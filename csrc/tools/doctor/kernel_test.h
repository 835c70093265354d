#pragma once

namespace gpushim::tools {

// The child's side of check_gpu().
void run_test_kernel(int index);

}  // namespace gpushim::tools
