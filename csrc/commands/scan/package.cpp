#include "commands/scan/package.h"

#include <algorithm>
#include <map>
#include <set>

#include "commands/load/libraries.h"
#include "explain/images/advice.h"
#include "explain/images/gpu_support.h"

namespace gpushim::scan {
namespace {

using commands::without_digits;
using image::Verdict;
using rules::Builder;

// A package does not count as running just because a small library has PTX, if one this many times larger cannot run.
constexpr uint64_t dwarfing_factor = 10;

Standing standing_of(Verdict verdict) {
  constexpr std::array by_verdict = {Standing::native, Standing::jit, Standing::partial, Standing::unrunnable,
                                     Standing::unknown};
  return by_verdict[static_cast<size_t>(verdict)];
}

// Tells alternative builds of one library apart. Their names differ only in digits, and they are for different CUDA
// releases (libk_cuda128.so) or GPUs (sm90/libk.so). libfa2.so and libfa3.so from one toolkit get the same variant,
// so neither excuses the other.
std::string variant_of(const Part& part) {
  const std::string path = lower(part.path);
  std::string variant = part.built_with ? part.built_with->text() : cat(part.cuda_needed.value_or(0));
  for (size_t at = path.find("sm"); at != std::string::npos; at = path.find("sm", at + 1)) {
    auto rest = std::string_view(path).substr(at + 2);
    take_prefix(rest, "_");
    if (const int arch = take_number(rest).value_or(0); image::architecture_of(arch) != nullptr)
      variant += cat(' ', arch);
  }
  return variant;
}

// `which` asks for the driver that most kernels need, or that all of them need.
std::optional<image::Version> oldest_driver_of(const Part& part, uint32_t column,
                                               std::optional<image::Version> rules::OldestDrivers::*which) {
  if (!part.outcomes.empty()) return part.outcomes[column].oldest_drivers.*which;
  return part.role == Role::host && part.cuda_needed ? std::optional(image::Version{*part.cuda_needed, 0})
                                                     : std::nullopt;
}

class Package {
 public:
  Package(std::span<const Part> parts, const commands::ScanRequest& request)
      : parts_(parts), request_(request), is_owned_(parts[0].package.has_value()) {
    for (const Part& part : parts) {
      if (part.role == Role::compiler) compilers_.push_back(&part);
      if (part.role == Role::unread && !request.ignored.includes("invalid-image", part.path)) unread_ = &part;
      if (!part.outcomes.empty() || part.role == Role::host)
        builds_[without_digits(file_name(part.path))].push_back(&part);
    }
    // Judge a package by its own code, and by bundled NVIDIA libraries only if it has none and compiles none.
    select([](const Part& part) { return part.role == Role::library && part.builder != Builder::nvidia; });
    if (is_owned_ && !rules::is_nvidias_package(*parts[0].package) && main_.empty()) find_sign_of_compiling();
    for (const Role role : {Role::library, Role::image, Role::host}) {
      if (main_.empty() && sign_of_compiling_ == nullptr) select([&](const Part& part) { return part.role == role; });
    }
    has_only_add_ons_ = has_only_add_ons();
  }

  Weighed weigh(const std::vector<bool>& undriven) && {
    for (const Part& part : parts_) {
      if (!part.outcomes.empty()) ++row_of(part).files;
    }
    if (sign_of_compiling_ != nullptr) {
      weighed_.troubles.push_back({sign_of_compiling_, 0, Trouble::not_compiled});
      row_of(*sign_of_compiling_);
    }
    for (uint32_t column = 0; column < request_.columns.size(); ++column) {
      if (!undriven[column]) weigh_column(column);
    }
    for (auto& [name, entry] : rows_) {
      auto& [row, lone_file] = entry;
      for (uint32_t column = 0; column < request_.columns.size(); ++column) {
        if (undriven[column]) row.cells[column] = {Standing::unrunnable};
        row.oldest_driver = std::max(row.oldest_driver, oldest_driver(column, lone_file));
      }
      weighed_.rows.push_back(std::move(row));
    }
    merge_later_cuda(weighed_.troubles, request_);
    std::ranges::stable_sort(weighed_.troubles, {}, &Trouble::part);
    return std::move(weighed_);
  }

 private:
  // Whether the package runs on a GPU.
  struct Support {
    bool with_its_driver;
    bool by_its_code;  // if the driver were new enough
  };

  Row& row_of(const Part& part) {
    const auto [place, is_new] = rows_.try_emplace(part.package.value_or(part.path));
    if (is_new)
      place->second = {{place->first, is_owned_, 0, std::vector<Cell>(request_.columns.size())},
                       is_owned_ ? nullptr : &part};
    return place->second.first;
  }

  // A cell shows the worst standing among the row's files.
  void add_to_table(const Part& part, uint32_t column, Standing standing) {
    if (standing == Standing::none) return;
    Cell& cell = row_of(part).cells[column];
    if (standing < cell.standing) cell = {standing};
    cell.files += standing == cell.standing && !part.outcomes.empty() ? 1 : 0;
  }

  // package.h gives the rule.
  [[nodiscard]] Severity severity_of(const Trouble& trouble, Standing standing) const {
    if (trouble.excuse != nullptr) return Severity::note;
    if (standing == Standing::jit && request_.requirement != commands::Requirement::native)
      return rules::severity_of_jit(verdict_of(trouble));
    if (request_.is_gate() || (standing == Standing::unrunnable && !trouble.rest_runs)) return Severity::error;
    const bool is_nvidias_gap =
        trouble.kind == Trouble::code && !is_doubt(trouble) && trouble.part->builder == Builder::nvidia;
    return is_nvidias_gap && request_.excuses_nvidias_gaps ? Severity::note : Severity::warning;
  }

  // Returns how the file then counts in the table.
  Standing add_trouble(Trouble trouble, Standing standing) {
    const bool is_ignored = request_.ignored.includes(code_of(trouble), trouble.part->path);
    if (!is_ignored) trouble.severity = severity_of(trouble, standing);
    weighed_.troubles.push_back(trouble);
    if (trouble.excuse != nullptr) return Standing::optional;
    return is_ignored ? Standing::ignored : trouble.rest_runs ? Standing::partial : standing;
  }

  void weigh_column(uint32_t column) {
    if (!request_.columns[column].driver)
      weighed_.needed_driver = std::max(weighed_.needed_driver, needed_driver(column));
    const Support support{runs_on(column, &Package::standing_on), runs_on(column, &Package::standing_by_code)};
    for (const auto& [name, builds] : builds_) {
      std::map<std::string, Standing> best_by_variant;
      for (const Part* part : builds.size() > 1 ? builds : std::vector<const Part*>()) {
        Standing& best = best_by_variant.try_emplace(variant_of(*part), Standing::unrunnable).first->second;
        best = std::max(best, standing_on(*part, column));
      }
      for (const Part* part : builds) {
        const Standing own = standing_on(*part, column);
        const bool has_better_build =
            own != Standing::native && std::ranges::any_of(best_by_variant, [&](const auto& other) {
              return other.second > own && other.first != variant_of(*part);
            });
        add_to_table(*part, column, weigh_part(*part, column, support, has_better_build));
        if (part->nvrtc != nullptr) add_to_table(*part, column, weigh_nvrtc_ptx(*part, column));
      }
    }
    if (unread_ != nullptr) add_to_table(*unread_, column, Standing::unknown);
    if (sign_of_compiling_ != nullptr) add_to_table(*sign_of_compiling_, column, Standing::run_time);
    weigh_compilers(column);
  }

  // For the whole package, or for the one file `alone`.
  [[nodiscard]] std::optional<image::Version> oldest_driver(uint32_t column, const Part* alone) const {
    std::optional<image::Version> oldest;
    for (const Part* part : alone != nullptr ? std::vector{alone} : main_) {
      const auto own = oldest_driver_of(*part, column, &rules::OldestDrivers::for_bulk);
      if (own) oldest = std::min(oldest.value_or(*own), *own);
    }
    for (const Part& part : alone != nullptr ? std::span(alone, 1) : parts_) {
      if (part.nvrtc != nullptr && depends_on_nvrtc(part)) oldest = std::max(oldest, {driver_for_ptx_of(*part.nvrtc)});
    }
    return oldest;
  }

  // The newest that any library needs. Of a library's alternative builds, the least demanding counts.
  [[nodiscard]] std::optional<NeededDriver> needed_driver(uint32_t column) const {
    std::optional<NeededDriver> needed;
    for (const auto& [name, builds] : builds_) {
      std::map<std::string, NeededDriver> by_variant;
      for (const Part* part : builds) {
        const bool is_extra = is_owned_ && !part->is_named && !std::ranges::binary_search(main_, part);
        auto own = is_extra ? std::nullopt : oldest_driver_of(*part, column, &rules::OldestDrivers::for_all);
        if (part->nvrtc != nullptr) own = std::max(own, {driver_for_ptx_of(*part->nvrtc)});
        if (!own || own->major == 0) continue;
        NeededDriver& most = by_variant[variant_of(*part)];
        most = std::max(most, {*own, part->path});
      }
      const auto least = std::ranges::min_element(by_variant, {}, [](const auto& each) { return each.second; });
      if (least != by_variant.end()) needed = std::max(needed, {least->second});
    }
    return needed;
  }

  void select(const std::function<bool(const Part&)>& is_main) {
    for (const Part& part : parts_) {
      if (is_main(part)) main_.push_back(&part);
    }
  }

  // Picks the file that best shows that the package compiles its kernels at run time.
  void find_sign_of_compiling() {
    const auto strength = [](const Part& part) {
      const bool is_ptx = part.role == Role::input && !part.is_named;
      return part.role == Role::compiler ? 4 : part.links_nvrtc ? 3 : is_ptx ? 2 : part.role == Role::source ? 1 : 0;
    };
    const Part& strongest = *std::ranges::max_element(parts_, {}, strength);
    // Beside loose cubins, source and PTX prove nothing: the cubins may have been built from them.
    const bool has_images = std::ranges::count(parts_, Role::image, &Part::role) != 0;
    if (strength(strongest) > (has_images ? 2 : 0)) sign_of_compiling_ = &strongest;
  }

  // Whether the file needs a later major version of CUDA than the driver supports.
  [[nodiscard]] bool is_blocked(const Part& part, uint32_t column) const {
    const image::Target& target = request_.columns[column].target;
    return target.driver && !target.driver_is_later && part.cuda_needed > target.driver->major;
  }

  [[nodiscard]] Standing standing_on(const Part& part, uint32_t column) const {
    if (is_blocked(part, column)) return Standing::unrunnable;
    return part.outcomes.empty() ? Standing::native : standing_of(part.outcomes[column].verdict->overall);
  }

  // As if no file were `driver-too-old`.
  [[nodiscard]] Standing standing_by_code(const Part& part, uint32_t column) const {
    if (part.outcomes.empty()) return standing_on(part, column);
    const rules::LibraryVerdict& verdict = *part.outcomes[column].verdict;
    return verdict.fit == image::Fit::form_too_new ? Standing::native : standing_of(verdict.overall);
  }

  [[nodiscard]] bool runs_on(uint32_t column, Standing (Package::*judge)(const Part&, uint32_t) const) const {
    uint64_t compiled = 0;
    uint64_t failing = 0;
    bool any_compiled = false;
    for (const Part* part : main_) {
      const Standing standing = (this->*judge)(*part, column);
      if (part->is_damaged) continue;
      if (standing != Standing::jit && standing != Standing::unrunnable) return true;
      any_compiled = any_compiled || standing == Standing::jit;
      uint64_t& largest = standing == Standing::jit ? compiled : failing;
      if (standing == Standing::jit || !part->is_specialised) largest = std::max(largest, part->code_size);
    }
    return any_compiled && compiled >= failing / dwarfing_factor;
  }

  // Several libraries, all only for Hopper or later, suggest optional fast paths in a package that can fall back on
  // PyTorch's kernels or Triton. A single such library may be the whole package.
  [[nodiscard]] bool has_only_add_ons() const {
    constexpr int hopper = 90;
    std::set<std::string> names;
    for (const Part* part : main_) {
      if (part->role != Role::library || part->oldest_arch < hopper) return false;
      names.insert(without_digits(file_name(part->path)));
    }
    return is_owned_ && names.size() > 1;
  }

  // A library that calls NVRTC may do its work without the kernels that it was built with.
  [[nodiscard]] bool can_compile(const Part& part, uint32_t column) const {
    if (!part.may_compile_instead || is_blocked(part, column)) return false;
    const image::Architecture* gpu = image::architecture_of(request_.columns[column].target.arch);
    if (gpu == nullptr || !part.cuda_needed) return true;
    // Any NVRTC of its major version may be installed beside it.
    return *part.cuda_needed >= gpu->first_cuda.major && part.cuda_needed <= gpu->last_toolkit.value_or(INT32_MAX);
  }

  // Why the file looks optional, or null. --require accepts only the reasons that show that another file runs instead.
  [[nodiscard]] const char* excuse_for(const Part& part, Standing standing, bool runs, bool has_better_build) const {
    if (has_better_build) return "the package has a better build of it for this GPU and driver";
    if (standing != Standing::unrunnable) return nullptr;
    if (part.is_unlinked && !part.is_named) return "LTO-IR is linked before it is loaded";
    if (part.role == Role::library && part.is_specialised && runs) return "the rest of its package suits the GPU";
    if (request_.is_gate() || part.is_named) return nullptr;
    if (sign_of_compiling_ != nullptr) return "its package compiles at run time";
    if (part.role == Role::input) return "a program chooses, and may rewrite, the code that it compiles";
    return part.role == Role::image && is_owned_ && runs ? "the rest of its package suits the GPU" : nullptr;
  }

  // Returns how the file counts in the table.
  Standing weigh_part(const Part& part, uint32_t column, Support support, bool has_better_build) {
    const Standing by_code =
        part.outcomes.empty() ? Standing::none : standing_of(part.outcomes[column].verdict->overall);
    const auto add = [&](Trouble::Kind kind, Standing standing) {
      // An old driver gets its own finding. It must not turn a minor library's missing code into an error.
      const bool lacks_code = kind == Trouble::code && part.outcomes[column].verdict->fit != image::Fit::form_too_new;
      const bool runs = support.with_its_driver || (lacks_code && support.by_its_code);
      const bool rest_runs = (is_owned_ && runs) || has_only_add_ons_ || can_compile(part, column);
      return add_trouble({&part, column, kind, excuse_for(part, standing, runs, has_better_build),
                          rest_runs && standing == Standing::unrunnable},
                         standing);
    };
    const Standing by_driver =
        is_blocked(part, column) ? add(Trouble::later_cuda, Standing::unrunnable) : Standing::none;
    // A format that the driver cannot read, such as zstd, has the same cause as `later_cuda`, so it is not reported
    // again.
    const bool is_repeat = by_driver != Standing::none && by_code < Standing::unknown &&
                           part.outcomes[column].verdict->fit == image::Fit::form_too_new;
    if (is_repeat) return by_driver;
    const bool has_trouble = by_code < Standing::native && !part.is_damaged;
    const Standing counted = has_trouble ? add(Trouble::code, by_code) : by_code;
    if (by_driver == Standing::optional) return by_driver;
    // With one driver for all GPUs, the "blocked by" column shows that it is too old, so the cell shows the code alone.
    if (by_driver == Standing::unrunnable && !request_.is_fleet) return counted;
    // If the package compiles its kernels at run time, a bundled library that runs does not show that the package does.
    return sign_of_compiling_ != nullptr && counted >= Standing::jit ? Standing::none : std::min(counted, by_driver);
  }

  // A package without prebuilt kernels can run nothing but what NVRTC compiles.
  [[nodiscard]] bool depends_on_nvrtc(const Part& part) const {
    return part.outcomes.empty() && (!is_owned_ || sign_of_compiling_ != nullptr);
  }

  Standing weigh_nvrtc_ptx(const Part& part, uint32_t column) {
    const image::Target& target = request_.columns[column].target;
    if (!target.driver || target.driver_is_later || *target.driver >= driver_for_ptx_of(*part.nvrtc))
      return Standing::none;
    return add_trouble({&part, column, Trouble::nvrtc_ptx, nullptr, !depends_on_nvrtc(part)}, Standing::unrunnable);
  }

  // A bundled compiler that cannot build for the GPU is only a warning. The program may build PTX for an older GPU
  // instead, or be pointed to another compiler.
  void weigh_compilers(uint32_t column) {
    const int arch = request_.columns[column].target.arch;
    const auto fails = [&](const Part* part) { return rules::compiles_for(part->built_with.value(), arch) == false; };
    if (compilers_.empty() || !std::ranges::all_of(compilers_, fails)) return;
    const Part& newest = *std::ranges::max(compilers_, {}, [](const Part* part) { return part->built_with; });
    add_to_table(newest, column, add_trouble({&newest, column, Trouble::compiler}, Standing::no_compiler));
  }

  std::span<const Part> parts_;
  const commands::ScanRequest& request_;
  bool is_owned_;
  bool has_only_add_ons_ = false;
  std::vector<const Part*> main_;  // those that decide whether the package runs
  std::vector<const Part*> compilers_;
  const Part* unread_ = nullptr;
  std::map<std::string, std::vector<const Part*>> builds_;   // by their names without numbers
  const Part* sign_of_compiling_ = nullptr;                  // in a package without kernels of its own
  std::map<std::string, std::pair<Row, const Part*>> rows_;  // each with its file, if no package owns that
  Weighed weighed_;
};

}  // namespace

std::string_view name_of(Standing standing) {
  constexpr std::array names = {"unrunnable", "no compiler", "partial",  "unknown", "jit",
                                "native",     "run time",    "optional", "ignored", "-"};
  return names[static_cast<size_t>(standing)];
}

Weighed weigh(std::span<const Part> parts, const commands::ScanRequest& request, const std::vector<bool>& undriven) {
  return Package(parts, request).weigh(undriven);
}

}  // namespace gpushim::scan
