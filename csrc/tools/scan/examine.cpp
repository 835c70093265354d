#include "tools/scan/examine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "rules/driver_install.h"
#include "rules/gpu_names.h"
#include "rules/image_advice.h"
#include "rules/run_paths.h"
#include "tools/scan/archive.h"
#include "tools/scan/contents.h"

namespace gpushim::scan {
namespace {

using image::Verdict;
using tools::Requirement;

bool has_code_magic(Bytes start) {
  return elf::has_magic(start) || starts_with_any(start, {archive_magic, image::fatbin_signature});
}

class Examiner {
 public:
  Examiner(const Input& input, const tools::ScanRequest& request, const PackageOf& package_of)
      : input_(input), request_(request), package_of_(package_of) {}

  Examined result;

  void open_and_read() {
    if (input_.failure) return unreadable(*input_.failure);
    if (input_.is_closed_archive()) return closed_archive();
    if (input_.member != nullptr) return read_member();
    // Opening a FIFO or a device is not harmless.
    if (!input_.is_regular && !sys::is_file(input_.path)) {
      return unreadable(sys::MappedFile(input_.path).error().value_or(""), true);
    }
    const sys::Descriptor file(open(input_.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    std::array<char, 8> start{};
    if (!file || read(file.get(), start.data(), start.size()) < 0) return unreadable(sys::error_text(errno));
    if (is_of_interest({start.data(), start.size()})) read_file(file);
  }

  void read_bytes(Bytes bytes, const Access& access) {
    const Contents contents(bytes, input_.is_named() || lower(input_.path).ends_with(".ptx"), access);
    if (contents.kind == FileKind::package) return closed_archive();
    if (!contents.what_else.empty()) return not_code(contents);
    if (contents.library.damage()) fail(severity_of_failure(), "is damaged: " + *contents.library.damage());
    for (Finding& finding : rules::check_run_path(input_.path, contents.run_path)) add_with_package(std::move(finding));
    if (const auto cuda = request_.driver ? contents.cuda_needed() : std::nullopt) {
      if (auto finding = rules::check_file_age(*request_.driver, *cuda, input_.path))
        add_with_package(std::move(*finding));
    }
    if (!contents.library.all_entries().empty()) judge(contents);
  }

  // A socket, a FIFO or a dangling link is `special`.
  void unreadable(const std::string& cause, bool special = false) {
    result.unread = true;
    const bool harmless = special && !input_.promises_code() && !input_.is_named();
    fail(harmless ? Severity::note : severity_of_failure(), "cannot be read: " + cause);
  }

 private:
  [[nodiscard]] bool is_gate() const { return request_.requirement != Requirement::none; }
  [[nodiscard]] bool is_of_interest(Bytes start) const {
    return has_code_magic(start) || input_.is_named() || input_.promises_code();
  }
  [[nodiscard]] std::optional<std::string> package() const {
    return input_.wheel ? input_.wheel->package : package_of_(input_.path);
  }

  void add_with_package(Finding finding) {
    finding.details.push_back({"package", package()});
    result.findings.push_back(std::move(finding));
  }

  [[nodiscard]] Severity severity_of_failure() const {
    return input_.is_named() || input_.wheel || is_gate() ? Severity::error : Severity::warning;
  }

  void fail(
      Severity severity, const std::string& clause,
      const char* help = "check the path and its permissions; if they are right, download, install or build it again") {
    const std::string_view path = std::string_view(input_.path).substr(0, input_.path.find_last_not_of('/') + 1);
    add_with_package({"invalid-image", severity, cat(file_name(path), ' ', clause), help, {{"file", input_.path}}});
  }

  void closed_archive() {
    result.unread = true;
    // Many Python packages keep their data so.
    const bool is_likely_data = !input_.is_named() && (request_.paths.empty() || input_.wheel || package());
    fail(is_gate()        ? Severity::error
         : is_likely_data ? Severity::note
                          : Severity::warning,
         "is an archive, which was not opened", "if it may hold GPU code, unpack it and scan the result");
  }

  void not_code(const Contents& contents) {
    result.unread = true;
    if (contents.kind == FileKind::foreign && input_.promises_code()) {
      fail(severity_of_failure(), "is " + contents.what_else);
    } else if (input_.is_named()) {
      fail(is_gate() && contents.kind == FileKind::foreign ? Severity::error : Severity::warning,
           "is " + contents.what_else);
    }
  }

  void read_file(const sys::Descriptor& file) {
    const sys::MappedFile mapped(file);
    if (mapped.error()) return unreadable(*mapped.error());
    const auto peek = [&](Bytes wanted, void* out) {
      return pread(file.get(), out, wanted.size(), wanted.data() - mapped.bytes().data()) == std::ssize(wanted);
    };
    read_bytes(mapped.bytes(), {peek, sys::release_pages});
  }

  void read_member() {
    std::optional<sys::Descriptor> copy;
    int write_error = 0;
    const Bytes zip = input_.wheel->file.bytes();
    uint64_t pieces = 0;
    const Error error = unzip(zip, *input_.member, [&](Bytes piece) {
      if (!copy && !is_of_interest(piece)) return false;
      if (!copy) copy.emplace(sys::nameless_file());
      if (++pieces % 32 == 0) sys::release_pages(zip);
      return (write_error = sys::write_all(copy->get(), piece)) == 0;
    });
    if (write_error != 0) return unreadable(sys::error_text(write_error) + " in TMPDIR");
    if (error) return unreadable(*error);
    if (copy) return read_file(*copy);
    if (input_.promises_code()) read_bytes({}, {});
  }

  [[nodiscard]] std::optional<Finding> explain(const Contents& contents, const rules::Subject& subject,
                                               const rules::LibraryVerdict& verdict) const {
    if (verdict.overall == Verdict::native || contents.library.damage()) return std::nullopt;
    if (verdict.overall == Verdict::unknown || verdict.overall == Verdict::jit) {
      const bool is_jit = verdict.overall == Verdict::jit;
      Finding finding =
          is_jit ? explain_jit(subject, verdict) : explain_unknown(subject, verdict, contents.unpacker.failure());
      if (is_jit ? request_.requirement == Requirement::native : is_gate()) finding.severity = Severity::error;
      return finding;
    }
    Finding finding = rules::explain(subject, verdict, Severity::error);
    const auto names = verdict.sample != nullptr ? contents.library.kernels_of(*verdict.sample, 1) : std::nullopt;
    if (names && !names->empty()) rules::name_kernel(finding, names->front());
    return finding;
  }

  void judge(const Contents& contents) {
    const image::Library& library = contents.library;
    const auto entries = library.all_entries();
    const bool is_library = contents.kind != FileKind::image;
    // LTO-IR counts for nothing in a library, but the driver refuses a fatbin that is loaded with nothing else.
    const bool is_loose_lto = !is_library && rules::is_link_input_only(library);
    std::vector<image::Entry> kernels;
    for (const image::Group* group : library.groups()) {
      if (group->has_kernels()) kernels.insert(kernels.end(), group->image.entries.begin(), group->image.entries.end());
    }
    auto gpus = request_.gpus;
    for (const int arch : gpus.empty() ? rules::named_architectures() : std::vector<int>()) gpus.emplace_back(arch, "");

    tools::ScannedFile file{
        input_.path, {}, architectures(entries, image::Kind::cubin), architectures(entries, image::Kind::ptx), {}};
    for (const auto& [arch, label] : gpus) {
      const image::Target target = rules::target_in_environment(arch, request_.driver);
      auto verdict = rules::judge(library, target);
      if (!verdict && is_loose_lto) verdict = {Verdict::unrunnable, image::Fit::wrong_arch, entries};
      if (!verdict) return;
      if (arch == gpus[0].first) file.package = package();
      const bool runs = verdict->overall == Verdict::native || verdict->overall == Verdict::jit;
      if (runs || !request_.gpus.empty()) file.verdicts.emplace_back(arch, verdict->overall);
      if (runs && is_library) result.runs_on.push_back(arch);
      auto finding = request_.gpus.empty() ? std::nullopt
                                           : explain(contents, {input_.path, file.package, label, target}, *verdict);
      if (!finding) continue;
      if (is_library && verdict->overall != Verdict::unknown && rules::is_side_library(kernels, verdict->fit)) {
        result.unless_package_runs.emplace_back(arch, std::move(*finding));
      } else if (is_loose_lto && !input_.is_named()) {
        result.findings.push_back(as_optional(std::move(*finding), "LTO-IR is linked before it is loaded"));
      } else {
        result.findings.push_back(std::move(*finding));
      }
    }
    result.file = std::move(file);
  }

  const Input& input_;
  const tools::ScanRequest& request_;
  const PackageOf& package_of_;
};

}  // namespace

Examined examine(const Input& input, const tools::ScanRequest& request, const PackageOf& package_of) {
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

Examined examine_bytes(Bytes bytes, const Input& input, const tools::ScanRequest& request) {
  const PackageOf no_package = [](const std::string& /*path*/) { return std::nullopt; };
  Examiner examiner(input, request, no_package);
  examiner.read_bytes(bytes, {});
  return std::move(examiner.result);
}

Finding as_optional(Finding finding, std::string_view reason) {
  finding.severity = Severity::note;
  finding.summary += cat(", but looks optional: ", reason);
  finding.details.push_back({"optional", true});
  return finding;
}

}  // namespace gpushim::scan
