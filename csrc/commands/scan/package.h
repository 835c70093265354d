// Weighs the files of one package together. Severity follows certainty:
//
//   error    nothing that matters in the package runs
//   warning  a library or some kernels do not run, and a working package may never call them
//   note     there is a sign that the package does without the file on that GPU
//
// A release gate makes every warning an error. Files that no package owns are weighed together for each argument, but
// only for notes, since a directory may hold unrelated programs.
#pragma once

#include <span>

#include "commands/scan/trouble.h"

namespace gpushim::scan {

// From worst to best.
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
  size_t files = 0;  // that stand so
};

// A package, or a file that none owns.
struct Row {
  std::string name = {};
  bool is_package = false;
  size_t files = 0;
  std::vector<Cell> cells = {};
  // With which it has no error on any of the GPUs that it can run on.
  std::optional<image::Version> oldest_driver = {};
};

// That driver's number.
inline std::optional<int> oldest_branch(const Row& row) {
  return row.oldest_driver ? image::first_driver_for(*row.oldest_driver) : std::nullopt;
}

// The oldest driver that loses no kernel on the GPUs whose driver was not given, and a file that needs it.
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

// `undriven` says of each column whether its driver cannot drive its GPU. The troubles come in the order of `parts`.
Weighed weigh(std::span<const Part> parts, const commands::ScanRequest& request, const std::vector<bool>& undriven);

}  // namespace gpushim::scan
