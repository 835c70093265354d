#include "commands/scan/examine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "commands/scan/contents.h"
#include "explain/libraries/run_paths.h"
#include "formats/archive.h"
#include "packages/real_disk.h"
#include "packages/wheels.h"

namespace gpushim::scan {
namespace {

// A library with more prebuilt code than this for one GPU needs that code, even if it also calls NVRTC.
// cuEquivariance has 12 MB and works without it; MLX has 194 MB and does not.
constexpr uint64_t max_dispensable_code = 32 << 20;

bool has_code_magic(Bytes start) {
  return elf::has_magic(start) ||
         starts_with_any(start, {archive_magic, image::fatbin_signature, image::tile_ir_magic});
}

// Such as libcudart.so, which a development package leaves dangling beside another release of the library. An absolute
// link may lead to a file system that is not mounted.
bool is_linkers_alias(const std::string& path) {
  const std::string target = sys::link_target(path);
  return file_name(path).starts_with("lib") && path.ends_with(".so") && contains(target, ".so.") &&
         !target.starts_with('/');
}

Role role_of(const Contents& contents) {
  if (contents.kind != FileKind::image) return Role::library;
  const auto entries = contents.library.all_entries();
  const bool is_bare = std::ranges::all_of(contents.library.groups(), [](const image::Group* group) {
    return group->image.format != image::Format::fatbin;
  });
  return is_bare && std::ranges::count(entries, image::Kind::cubin, &image::Entry::kind) == 0 ? Role::input
                                                                                              : Role::image;
}

class Examiner {
 public:
  Examiner(const Input& input, const commands::ScanRequest& request, const PackageOf& package_of)
      : input_(input), request_(request), package_of_(package_of) {}

  Examined result;

  void open_and_read() {
    if (input_.failure) return unreadable(*input_.failure);
    if (input_.is_source()) return keep_if_owned(Role::source);
    if (input_.is_closed_archive()) return closed_archive();
    if (input_.member != nullptr) return read_member();
    // Never open a FIFO or a device: that can block, or have side effects.
    if (!input_.is_regular && !sys::is_file(input_.path)) {
      return unreadable(sys::MappedFile(input_.path).error().value_or(""), true);
    }
    const sys::Descriptor file(open(input_.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    std::array<char, 8> start{};
    if (!file || read(file.get(), start.data(), start.size()) < 0) return unreadable(sys::error_text(errno));
    if (!is_of_interest({start.data(), start.size()})) return;
    const Stamp before = stamp_of(input_.path);
    read_file(file);
    if (stamp_of(input_.path) != before) discard();
  }

  void read_bytes(Bytes bytes, const Access& access) {
    const Contents contents(bytes, input_.is_named() || lower(input_.path).ends_with(".ptx"), access);
    if (contents.kind == FileKind::package) return closed_archive();
    if (!contents.what_else.empty()) return not_code(contents, bytes);
    if (contents.library.damage()) damaged(*contents.library.damage());
    for (Finding& finding : rules::check_run_path(sys::RealDisk(), input_.path, contents.run_path))
      add_with_package(std::move(finding));
    const std::string_view name = file_name(input_.path);
    const auto compiler = name.starts_with("ptxas") || is_nvrtc(name) ? release_of_compiler(bytes) : std::nullopt;
    if (!compiler) return judge(contents);
    result.part = {.path = input_.path, .package = package(), .role = Role::compiler, .built_with = compiler};
  }

  // A socket, a FIFO or a dangling link is `special`.
  void unreadable(const std::string& cause, bool special = false) {
    const bool may_be_code = input_.promises_code() && !(special && is_linkers_alias(input_.path));
    const bool harmless = special && !may_be_code && !input_.is_named();
    result.gap = failure(harmless ? Severity::note : severity_of_failure(), "cannot be read: " + cause);
    if (may_be_code) keep_if_owned(Role::unread);
  }

 private:
  [[nodiscard]] bool is_of_interest(Bytes start) const {
    return has_code_magic(start) || input_.is_named() || input_.promises_code();
  }
  [[nodiscard]] std::optional<std::string> package() const {
    return input_.wheel ? input_.wheel->package : package_of_(input_);
  }

  void add_with_package(Finding finding) {
    finding.details.push_back({"package", package()});
    result.findings.push_back(std::move(finding));
  }

  [[nodiscard]] Severity severity_of_failure() const {
    return input_.is_named() || input_.wheel || request_.is_gate() ? Severity::error : Severity::warning;
  }

  [[nodiscard]] Finding failure(
      Severity severity, const std::string& clause,
      const char* help =
          "check the path and its permissions; if they are right, download, install or build it again") const {
    const std::string_view path = std::string_view(input_.path).substr(0, input_.path.find_last_not_of('/') + 1);
    return {"invalid-image",
            severity,
            cat(file_name(path), ' ', clause),
            help,
            {{"file", input_.path}, {"package", package()}}};
  }

  // Damage is a fault in a named file, in a wheel or under --require. A file found in a directory may never be loaded.
  void damaged(const std::string& cause) {
    Finding finding = failure(severity_of_failure(), "is damaged: " + cause);
    if (finding.severity == Severity::error) {
      result.findings.push_back(std::move(finding));
    } else {
      result.gap = std::move(finding);
    }
    keep_if_owned(Role::unread);
  }

  // The file changed while it was read, so the result may mix two versions.
  void discard() {
    result = {};
    unreadable(changed_meanwhile);
  }

  void closed_archive() {
    const auto finding = [&](Severity severity) {
      return failure(severity, "is an archive, which was not opened",
                     "if it may hold GPU code, unpack it and scan the result");
    };
    if (request_.is_gate() || input_.is_named()) {
      result.gap = finding(request_.is_gate() ? Severity::error : Severity::warning);
    } else {
      // Many Python packages keep data in archives.
      const bool is_likely_data = request_.paths.empty() || input_.wheel || package();
      result.findings.push_back(finding(is_likely_data ? Severity::note : Severity::warning));
    }
  }

  // Some wheels ship an empty library, only to be tagged as platform-specific.
  [[nodiscard]] bool was_shipped_empty() const {
    const auto is_empty = [](const sys::Claim& claim) { return claim.size == "0"; };
    const std::string folder =
        sys::real_path(contains(input_.path, "/") ? std::string(directory_name(input_.path)) : ".");
    return std::ranges::any_of(sys::claims_on(cat(folder, '/', file_name(input_.path))), is_empty);
  }

  void not_code(const Contents& contents, Bytes bytes) {
    result.is_not_code = true;
    const std::string clause = "is " + contents.what_else;
    if (contents.kind == FileKind::harmless || input_.rules_out_code() || (bytes.empty() && was_shipped_empty())) {
      if (input_.is_named()) result.findings.push_back(failure(Severity::warning, clause));
    } else if (input_.promises_code()) {
      result.gap = failure(severity_of_failure(), clause);
      keep_if_owned(Role::unread);
    } else if (input_.is_named()) {
      result.gap = failure(request_.is_gate() ? Severity::error : Severity::warning, clause);
    }
  }

  void read_file(const sys::Descriptor& file) {
    const sys::MappedFile mapped(file);
    if (mapped.error()) return unreadable(*mapped.error());
    const auto peek = [&](Bytes wanted, void* out) {
      return pread(file.get(), out, wanted.size(), wanted.data() - mapped.bytes().data()) == std::ssize(wanted);
    };
    if (!read_mapped(mapped.bytes(), [&] { read_bytes(mapped.bytes(), {peek, sys::release_pages}); })) discard();
  }

  void read_member() {
    if (const Error obstacle = obstacle_to(*input_.member)) return unreadable(*obstacle);
    std::optional<sys::Descriptor> copy;
    int write_error = 0;
    const Bytes zip = input_.wheel->file.bytes();
    uint64_t pieces = 0;
    const auto take = [&](Bytes piece) {
      if (!copy && !is_of_interest(piece)) return false;
      if (!copy) copy.emplace(sys::nameless_file());
      if (++pieces % 32 == 0) sys::release_pages(zip);
      return (write_error = sys::write_all(copy->get(), piece)) == 0;
    };
    Error error;
    const bool is_whole = read_mapped(zip, [&] { error = unzip(zip, *input_.member, take); });
    if (!is_whole || (error && stamp_of(input_.root) != input_.wheel->stamp)) return discard();
    if (write_error != 0) return unreadable(sys::error_text(write_error) + " in TMPDIR");
    if (error) return damaged(*error);
    if (copy) read_file(*copy);
  }

  // A file without kernels matters only as evidence about its package.
  void keep_if_owned(Role role) {
    if (auto owner = package()) result.part = {.path = input_.path, .package = std::move(owner), .role = role};
  }

  // None when the file has no kernels.
  [[nodiscard]] std::vector<Outcome> outcomes_of(const image::Library& library, const Part& part) const {
    std::vector<Outcome> outcomes;
    std::map<std::vector<const image::Group*>, std::vector<std::string>> named;  // GPUs mostly lack the same kernels
    for (const commands::Column& column : request_.columns) {
      auto verdict = rules::judge(library, column.target, rules::Extent::whole);
      if (!verdict && part.is_unlinked)
        verdict = {image::Verdict::unrunnable, image::Fit::wrong_arch, library.all_entries()};
      if (!verdict) return {};
      const auto [known, is_new] = named.try_emplace(std::exchange(verdict->failing, {}));
      if (is_new && !request_.lists_support) known->second = library.main_kernels(known->first);
      verdict->kernels = known->second;
      const image::Version floor = {part.cuda_needed.value_or(0), 0};
      outcomes.push_back({std::make_shared<const rules::LibraryVerdict>(std::move(*verdict)),
                          rules::oldest_drivers_for(library, column.target.arch, floor)});
    }
    return outcomes;
  }

  void judge(const Contents& contents) {
    const image::Library& library = contents.library;
    Part part{input_.path,       {},
              role_of(contents), rules::builder_of(input_.path, contents.needed),
              input_.is_named(), library.damage().has_value()};
    // LTO-IR in a library is ignored. A loose fatbin with only LTO-IR cannot be loaded.
    part.is_unlinked = part.role != Role::library && rules::is_link_input_only(library);
    part.links_nvrtc = std::ranges::any_of(contents.needed, is_nvrtc);
    part.ptx_source = contents.ptx_source;
    part.built_with = contents.built_with();
    part.cuda_needed = contents.runtime() || !part.built_with ? contents.runtime() : part.built_with->major;
    std::vector<image::Entry> kernels;
    uint64_t plain_size = 0;
    for (const image::Group* group : library.groups()) {
      if (group->has_kernels()) kernels.insert(kernels.end(), group->image.entries.begin(), group->image.entries.end());
      part.code_size += group->code_size;
      plain_size += is_specialised(group->image.entries) ? 0 : group->code_size;
    }
    part.may_compile_instead = contents.calls_nvrtc && plain_size <= max_dispensable_code;
    part.is_specialised = is_specialised(kernels);
    if (!kernels.empty()) part.oldest_arch = std::ranges::min(kernels, {}, &image::Entry::arch).arch;
    const auto entries = library.all_entries();
    if (!entries.empty()) part.outcomes = outcomes_of(library, part);
    part.unpack_failure = contents.unpacker.failure();
    if (part.outcomes.empty()) {
      if (part.is_damaged || (!part.cuda_needed && !part.links_nvrtc)) return;
      part.role = Role::host;
    }
    part.package = package();
    if (part.package && rules::is_nvidias_package(*part.package)) part.builder = rules::Builder::nvidia;
    result.sass = architectures(entries, image::Kind::cubin);
    result.ptx = architectures(entries, image::Kind::ptx);
    result.part = std::move(part);
  }

  const Input& input_;
  const commands::ScanRequest& request_;
  const PackageOf& package_of_;
};

}  // namespace

Examined examine(const Input& input, const commands::ScanRequest& request, const PackageOf& package_of) {
  try {
    Examiner examiner(input, request, package_of);
    examiner.open_and_read();
    return std::move(examiner.result);
  } catch (const std::bad_alloc&) {
    Examiner examiner(input, request, package_of);
    examiner.unreadable(sys::error_text(ENOMEM));
    return std::move(examiner.result);
  }
}

Examined examine_bytes(Bytes bytes, const Input& input, const commands::ScanRequest& request) {
  const PackageOf no_package = [](const Input& /*input*/) { return std::nullopt; };
  Examiner examiner(input, request, no_package);
  examiner.read_bytes(bytes, {});
  return std::move(examiner.result);
}

}  // namespace gpushim::scan
