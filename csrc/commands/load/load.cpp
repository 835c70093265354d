#include "commands/load/load.h"

#include <algorithm>
#include <csignal>

#include "base/pattern.h"
#include "base/usage_error.h"
#include "commands/children/child.h"
#include "commands/children/in_child.h"
#include "commands/heal/advice.h"
#include "commands/load/libraries.h"
#include "commands/load/program.h"
#include "explain/libraries/causes.h"
#include "explain/libraries/mixed_libraries.h"
#include "model/cxx_runtime.h"
#include "model/findings/status.h"
#include "model/nvidia_libraries.h"
#include "model/options/options.h"
#include "packages/library_file.h"
#include "packages/owners.h"
#include "packages/real_disk.h"

namespace gpushim::commands {
namespace {

constexpr size_t quoted_lines = 3;
constexpr size_t quoted_width = 300;

bool is_module_name(const std::string& name) {
  const auto parts = split(name, ".");
  const auto is_identifier = [](std::string_view part) {
    const auto is_letter = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80;
    };
    return part != "so" && std::isdigit(static_cast<unsigned char>(part[0])) == 0 &&
           std::ranges::all_of(part, is_letter);
  };
  return !parts.empty() && join(parts, ".") == name && std::ranges::all_of(parts, is_identifier);
}

// An absolute path, or a name for the loader or Python to search for.
std::string checked_target(const std::string& typed) {
  std::string name = sys::has_entry(typed) ? typed : sys::expand_home(trim(typed));
  const sys::LibraryFile file(name);
  if (sys::is_file(name)) {
    // The loader skips a file for another processor, and reports it as missing.
    if (file.machine() == 0 || file.is_for_this_processor()) return sys::tidy(name);
    throw UsageError(
        cat(name, ": not a library for this machine; it is ",
            file.machine() == EM_CUDA ? "GPU code, which `gpushim scan` reads" : "built for another processor"));
  }
  if (is_module_name(name) || (!contains(name, "/") && contains(name, ".so") && !sys::has_entry(name))) return name;
  throw UsageError(cat(name.empty() ? "''" : name, ": ", file.error().value_or("")));
}

Error damage_of(const std::string& target) {
  return contains(target, "/") ? sys::LibraryFile(target).error() : Error();
}

Finding load_failed(const std::string& target, std::string summary, std::string help, const std::string& words) {
  return {"load-failed",
          Severity::error,
          std::move(summary),
          std::move(help),
          {{"file", target},
           {"package", contains(target, "/") ? sys::owning_package(target) : std::nullopt},
           {"evidence", unless_empty(words)}}};
}

// One attempt at the load, in a child process.
class Attempt {
 public:
  Attempt(Context& context, const LoadRequest& request, bool in_python) : context_(context), request_(request) {
    Paths command = {context.command(), child_flag, "load", request.deepbind ? "deep" : "plain"};
    if (in_python) {
      const Python& python = *context.python();
      command = {python.executable,      "-c", std::string(python_helper()), "load", command.back(),
                 cat(python.path.size())};
      command.insert(command.end(), python.path.begin(), python.path.end());
    }
    for (const std::string& target : request.targets) {
      if (in_python)
        command.emplace_back(is_module_name(target) ? "module" : is_python_extension(target) ? "extension" : "library");
      command.push_back(target);
    }
    child_ = run_child(context, command, {request.timeout, true, {{"GPUSHIM", "on"}, {trial_variable, "1"}}});
    host_ = {command[0], in_python, answered("held").texts()};
  }

  [[nodiscard]] bool lacked_python() const {
    const auto complaint = rules::find_complaint(answered("refused").text());
    return complaint && rules::is_python_symbol(complaint->what);
  }

  [[nodiscard]] LoadResult result() const {
    const bool finished = !answered("loaded").is_null();
    LoadResult result{
        request_.targets.back(), finished && child_.status == 0,    child_.ending(), child_.out + child_.err,
        child_.findings,         finished ? host_.loaded : Paths(), !child_.status};
    const std::string target =
        answered("loading").is_null() ? result.library : request_.targets.at(answered("loading").number());
    for (Finding& finding : result.findings) {
      // A job gets only a note, since it may never meet the fault. Here the question is whether the library is sound.
      if (finding.detail("family") != cxx_runtime::family) continue;
      finding.severity = Severity::warning;
      heal::add_advice(context_, host_, finding);
    }
    if (result.loaded) {
      // Notes, such as that there is no driver here, matter only as leads after a failure.
      std::erase_if(result.findings, [](const Finding& finding) { return finding.severity == Severity::note; });
      std::ranges::move(heal::with_advice(context_, host_, rules::find_older_families(sys::RealDisk(), host_.loaded)),
                        std::back_inserter(result.findings));
    } else if (!answered("refused").is_null()) {
      result.findings.push_back(explain_refusal(target, answered("refused").text()));
    } else if (child_.was_stopped() && !has_error(result.findings)) {
      throw UsageError(
          cat(target, " was not judged, as the child ", child_.ending(), "; check this job's memory limit"));
    } else {
      explain_death(target, finished, result.findings);
    }
    return result;
  }

 private:
  [[nodiscard]] Value answered(std::string_view name) const { return field(child_.answers, name); }

  [[nodiscard]] Finding explain_refusal(const std::string& target, const std::string& words) const {
    if (!answered("absent").is_null()) throw UsageError(target + ": no such file or Python module");
    // The child is a native program or Python, so it has neither interpreter's C API.
    if (Pattern(": undefined symbol: (luaL?|i?jl)_").find(words)) {
      throw UsageError(cat(
          target, ": it needs a Lua or Julia interpreter around it, so load it there; the loader says \"", words, '"'));
    }
    const auto cause = explain_load_error(context_, host_, words, host_.is_python ? answered("path").text() : target);
    if (const Error damage = cause ? Error() : damage_of(target)) {
      throw UsageError(cat(target, ": ", *damage, "; the loader says \"", words, '"'));
    }
    const auto other_kind =
        Pattern("^(.*): (only ET_DYN and ET_EXEC can be loaded|cannot dynamically load .*executable)$").find(words);
    if (other_kind && ((*other_kind)[1] == target || file_name((*other_kind)[1]) == target)) {
      throw UsageError(cat(target, ": not a shared library; the loader says \"", (*other_kind)[2], '"'));
    }
    if (words.starts_with(target + ": cannot open") && (!cause || cause->detail("where").empty())) {
      const bool timed_out = cause && !cause->detail("search_timed_out").empty();
      throw UsageError(cat(words, timed_out ? "; the search for a copy elsewhere ran out of time" : ""));
    }
    if (cause) return *cause;
    const std::string_view first_line = trim(words).substr(0, trim(words).find('\n'));
    return load_failed(target, cat(file_name(target), " did not load: ", first_line), "correct what the message names",
                       words);
  }

  [[nodiscard]] std::string advice_on_death(const std::string& target) const {
    if (const Error damage = damage_of(target)) return "install the file again; it is " + *damage;
    if (!child_.status)
      return "raise --timeout if it is only slow; otherwise attach a debugger to see what it waits for";
    if (child_.status == -SIGILL) return "use a build for this CPU";
    return "load it under a debugger, to see which constructor or destructor ends the process";
  }

  [[nodiscard]] std::optional<Finding> explain_cudnn_abort(const std::string& target) const {
    const auto complaint = rules::find_cudnn_complaint(child_.err);
    if (!complaint) return std::nullopt;
    const Paths files = contains(target, "/") ? trace(context_, target).files() : Paths();
    const std::string cudnn = first_of(files, is_main_cudnn);
    Finding cause = explain_complaint(context_, host_, *complaint, cudnn.empty() ? target : cudnn);
    // cuDNN 9 does not quote the loader, and prints the same for a part that was found but did not load.
    const bool may_be_found =
        !contains(complaint->line, "Could not load") && !cause.detail("where").empty() &&
        (cudnn.empty() || !trace(context_, cudnn, {complaint->file}).file_of(complaint->file).empty());
    return may_be_found ? std::nullopt : std::optional(std::move(cause));
  }

  void explain_death(const std::string& target, bool at_exit, std::vector<Finding>& findings) const {
    const std::string event =
        cat("the child ",
            child_.status ? child_.ending() : cat("was still running after ", seconds_text(request_.timeout), " s"),
            at_exit ? " at its exit, after" : " while", " loading ", file_name(target));
    auto lines = split(child_.err, "\n");
    lines.erase(lines.begin(), lines.end() - static_cast<ptrdiff_t>(std::min(lines.size(), quoted_lines)));
    for (std::string_view& line : lines) line = line.substr(0, quoted_width);
    const std::string words = join(lines, "; ");

    const Value& crash = child_.allocator_crash;
    const auto split_heaps = std::find_if(findings.rbegin(), findings.rend(), [&](const Finding& finding) {
      return finding.code == "allocator-mismatch" && finding.detail("file") == crash["file"].text();
    });
    if (split_heaps != findings.rend() && child_.status != 0) {
      // The child reported a hazard. The crash is a finding in its own right, and takes that one's place.
      Fields details = split_heaps->details;
      set_field(details, {"evidence", words.empty() ? event : cat(event, ": ", words)});
      *split_heaps = {"allocator-mismatch", Severity::error, split_heaps->summary, crash["help"].text(), details};
      return;
    }
    if (auto part = child_.status == -SIGABRT ? explain_cudnn_abort(target) : std::nullopt)
      return findings.push_back(std::move(*part));
    // A lazily bound call to a missing function ends the process.
    const auto cause = child_.status == 127 ? explain_load_error(context_, host_, child_.err, target) : std::nullopt;
    findings.push_back(cause ? *cause : load_failed(target, event, advice_on_death(target), words));
  }

  Context& context_;
  const LoadRequest& request_;
  Outcome child_;
  Host host_;
};

}  // namespace

LoadResult load(Context& context, const LoadRequest& request) {
  LoadRequest checked{{}, request.deepbind, checked_timeout(request.timeout)};
  bool in_python = false;
  for (const std::string& typed : request.targets) {
    const std::string& target = checked.targets.emplace_back(checked_target(typed));
    if (is_program(target)) {
      if (request.targets.size() == 1 && !request.deepbind) return judge_program(context, target, checked.timeout);
      throw UsageError(target + ": not a shared library; a program is judged alone, without --after or --deepbind");
    }
    if (!is_module_name(target) && !is_python_extension(target)) continue;
    in_python = true;
    if (context.python() != nullptr) continue;
    throw UsageError(cat(target, is_module_name(target) ? ": no such file; a module" : ": an extension",
                         " needs Python, and there is no python3 on PATH"));
  }
  const Attempt first(context, checked, in_python);
  // A library such as libtorch_python.so needs Python's symbols, though it is not an extension.
  if (!in_python && first.lacked_python() && context.python() != nullptr)
    return Attempt(context, checked, true).result();
  return first.result();
}

}  // namespace gpushim::commands
