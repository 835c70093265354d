// Judges the files of one package together. The severity says how certain a failure is:
//
//   error    nothing that matters in the package runs
//   warning  a library or some kernels do not run, and a working package may never call them
//   note     there is a sign that the package does not need the file on that GPU
//
// A file that cannot run gets the first of these that applies:
//
//   note     the package has a better build of it: the same name but for digits, for another CUDA release or GPU
//   note     it has only `a` and `f` images, and the package runs
//   note     it is loose PTX, Tile IR or LTO-IR; or a loose cubin or fatbin in a package that runs
//   note     the package compiles its kernels at run time
//   warning  the package runs, which it does if any of its own libraries does
//   warning  the library calls NVRTC, and has so few prebuilt kernels that it may not need them
//   warning  the package has several libraries, all for Hopper or later, which suggests optional fast paths
//   error    otherwise
//
// --require, the release gate, makes every warning an error. Files that no package owns are grouped by the argument
// that led to them. They can excuse each other as notes, but not as warnings, since a directory may hold unrelated
// programs.
#pragma once

#include <span>

#include "commands/scan/trouble.h"

namespace gpushim::scan {

// What the table shows for a file on a GPU, from worst to best.
enum class Standing : uint8_t {
  unrunnable,
  no_compiler,
  partial,
  unknown,
  jit,
  native,
  run_time,
  optional,
  ignored,
  none
};
std::string_view name_of(Standing standing);

struct Cell {
  Standing standing = Standing::none;
  size_t files = 0;  // how many have that standing
};

// A package, or a file that none owns.
struct Row {
  std::string name = {};
  bool is_package = false;
  size_t files = 0;
  std::vector<Cell> cells = {};
  // The oldest CUDA version of a driver that gives no error on the GPUs that it has code for.
  std::optional<image::Version> oldest_driver = {};
};

// That driver's branch, such as 550.
inline std::optional<int> oldest_branch(const Row& row) {
  return row.oldest_driver ? image::first_driver_for(*row.oldest_driver) : std::nullopt;
}

// The oldest driver that runs every kernel on the GPUs whose driver was not given, and a file that needs it.
struct NeededDriver {
  image::Version cuda;
  std::string file;

  auto operator<=>(const NeededDriver&) const = default;  // NOLINT(modernize-use-nullptr): it misreads `< 0`
};

struct Weighed {
  std::vector<Trouble> troubles;
  std::vector<Row> rows;
  std::optional<NeededDriver> needed_driver;
};

// `undriven` marks the columns whose driver does not support the GPU. The troubles come in the order of `parts`.
Weighed weigh(std::span<const Part> parts, const commands::ScanRequest& request, const std::vector<bool>& undriven);

}  // namespace gpushim::scan
