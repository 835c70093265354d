#include "commands/load/program.h"

#include <algorithm>

#include "base/environment.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/heal/advice.h"
#include "commands/heal/openings.h"
#include "commands/heal/plan.h"
#include "commands/load/libraries.h"
#include "explain/libraries/mixed_libraries.h"
#include "formats/elf/startup.h"
#include "packages/real_disk.h"

namespace gpushim::commands {
namespace {

using rules::Complaint;

constexpr size_t max_explained_complaints = 5;

// Returns the loader that would start it, which is this process's own, or nothing for a static program.
std::optional<std::string> checked_loader(const std::string& path) {
  const sys::MappedFile file(path);
  const auto refusal = [&](const auto&... why) { return UsageError(cat(path, " was not judged: ", why...)); };
  if (file.bytes().starts_with("#!")) throw refusal("it is a script; name the program or the module that it runs");
  const elf::Startup startup = elf::read_startup(file.bytes());
  if (startup.is_truncated) throw refusal("it is truncated");
  // The loader would run a static program that it was asked to trace.
  if (startup.interpreter.empty()) return std::nullopt;
  if (startup.has_auditor) throw refusal("it names an audit library, which the loader would run");
  const std::string its(startup.interpreter);
  const sys::MappedFile command("/proc/self/exe");
  const std::string own(elf::read_startup(command.bytes()).interpreter);
  if (sys::real_path(its) == sys::real_path(own)) return own;
  // Another may be any program at all, and searches other directories.
  throw refusal("its dynamic loader, ", its, sys::exists(its) ? ", is not this system's" : ", does not exist here");
}

// The first for each file. A message ends with the file that needs the symbol: "undefined symbol: NAME\t(FILE)".
std::vector<Complaint> complaints_in(std::string_view output) {
  std::vector<Complaint> found;
  for (const std::string_view line : split(output, "\n")) {
    const size_t tab = line.rfind("\t(");
    const bool names_user = tab != line.npos && line.ends_with(')');
    const auto complaint = rules::find_complaint(
        names_user ? cat(line.substr(tab + 2, line.size() - tab - 3), ": ", line.substr(0, tab)) : std::string(line));
    if (complaint && std::ranges::count(found, complaint->file, &Complaint::file) == 0) found.push_back(*complaint);
  }
  return found;
}

// The rule for CUDA's families looks for a better copy only in its user's own install, and a program seldom has one.
Finding with_copy_from_elsewhere(Finding finding, const Complaint& complaint) {
  if (finding.code != "mixed-libraries" || !finding.detail("loser").empty() || !finding.detail("overwritten").empty())
    return finding;
  const sys::RealDisk disk;
  const std::string name(file_name(finding.detail("winner")));
  const std::string copy = first_of(disk.find_copies({name}, complaint.file), [&](const std::string& path) {
    return file_name(path) == name && disk.defines(path, complaint.what);
  });
  if (copy.empty()) return finding;
  set_field(finding.details, {"loser", copy});
  finding.help = "start the program with LD_PRELOAD=" + copy;
  return finding;
}

// What `gpushim run` would do with the same options, as far as that shows without starting a driver.
heal::Plan healing_of(Context& context, const std::string& program) {
  if (!heal::is_on()) return {};
  const auto start = heal::start_of(program, environment("LD_PRELOAD"));
  return start ? heal::plan_for(context, *start, 0) : heal::Plan();
}

class TracedProgram {
 public:
  TracedProgram(Context& context, std::string path, std::string loader, double timeout, Paths preloads)
      : context_(context),
        path_(std::move(path)),
        loader_(std::move(loader)),
        timeout_(timeout),
        preloads_(std::move(preloads)) {}

  [[nodiscard]] std::vector<Finding> findings() const {
    // Each stage's complaints bring many of the next stage's with them.
    std::vector<Complaint> fatal;
    for (const std::string& name : needs_.missing) {
      if (std::ranges::count(fatal, name, &Complaint::file) == 0)
        fatal.push_back({Complaint::Kind::missing_library, name + " => not found", name});
    }
    if (fatal.empty()) fatal = complaints_in(needs_.complaints);
    if (fatal.empty()) fatal = unresolved(/*with_lazy=*/false);
    if (!fatal.empty()) return explained(fatal);

    std::vector<Finding> lazy = explained(unresolved(/*with_lazy=*/true));
    for (Finding& finding : lazy) {
      finding.summary += "; the program dies if it calls the missing function";
      // Healthy libraries have calls that their programs never reach. A program's own were all there when it was
      // linked.
      if (finding.code == "missing-symbol" && finding.detail("file") != path_ && finding.detail("loser").empty())
        finding.severity = Severity::warning;
    }
    if (!lazy.empty()) return lazy;
    return heal::with_advice(context_, {path_, false, {}},
                             rules::find_mixed_libraries(sys::RealDisk(), needs_.files(), Severity::error));
  }

 private:
  // While it traces, the loader relocates without calling the files' own resolvers.
  [[nodiscard]] std::vector<Complaint> unresolved(bool with_lazy) const {
    Variables variables = {{"LD_TRACE_LOADED_OBJECTS", "1"}, {"LD_WARN", "1"}};
    variables["LD_PRELOAD"] = cat(environment("LD_PRELOAD"), ' ', join(preloads_, " "));
    if (with_lazy) variables["LD_BIND_NOW"] = "1";
    const Outcome child = run_child(context_, {loader_, path_}, {timeout_, false, variables});
    std::vector<Complaint> found = complaints_in(child.err);
    if (child.status == 0 || !found.empty()) return found;
    throw UsageError(cat(path_, " was not judged, as the loader ", child.ending(), ": ", child.last_words()));
  }

  [[nodiscard]] std::vector<Finding> explained(std::span<const Complaint> complaints) const {
    std::vector<Finding> found;
    for (const Complaint& complaint : complaints.first(std::min(complaints.size(), max_explained_complaints)))
      found.push_back(
          with_copy_from_elsewhere(explain_complaint(context_, {path_, false, {}}, complaint, path_), complaint));
    return found;
  }

  Context& context_;
  std::string path_;
  std::string loader_;
  double timeout_;
  Paths preloads_;
  Trace needs_ = trace(context_, path_, preloads_);
};

}  // namespace

bool is_program(const std::string& path) {
  if (!contains(path, "/")) return false;
  const sys::MappedFile file(path);
  return file.bytes().starts_with("#!") || elf::read_startup(file.bytes()).is_executable;
}

LoadResult judge_program(Context& context, const std::string& path, double timeout) {
  LoadResult result;
  result.library = path;
  result.ending = "was not run";
  result.is_program = true;
  // $ORIGIN is where the program's links lead.
  if (const auto loader = checked_loader(path)) {
    const heal::Plan plan = healing_of(context, path);
    result.findings = TracedProgram(context, sys::real_path(path), *loader, timeout, plan.preloads()).findings();
    result.findings.insert(result.findings.begin(), plan.repairs.begin(), plan.repairs.end());
  }
  result.loaded = std::ranges::count(result.findings, Severity::error, &Finding::severity) == 0;
  return result;
}

}  // namespace gpushim::commands
