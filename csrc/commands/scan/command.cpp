#include "commands/scan/scan.h"

#include <unistd.h>

#include <chrono>
#include <utility>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"
#include "base/usage_error.h"
#include "commands/cli/output.h"

namespace gpushim::commands {
namespace {

using namespace std::chrono_literals;

// One line on a terminal, once a scan has proved long.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_) draw("");
  }

  void show(const std::string& path) {
    if (!enabled_) return;
    count_ += std::exchange(latest_, path) != path ? 1 : 0;
    if (std::chrono::steady_clock::now() < due_) return;
    due_ = std::chrono::steady_clock::now() + 100ms;
    shown_ = true;
    // With wrapping off, a long name cannot leave lines behind.
    draw(cat("\033[?7lscanning file ", count_, ": ", printable(file_name(path)), "\033[?7h"));
  }

 private:
  static void draw(const std::string& text) { sys::write_all(STDERR_FILENO, "\r\033[K" + text); }

  bool enabled_ = isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb";
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now() + 500ms;
  std::string latest_;
  size_t count_ = 0;
  bool shown_ = false;
};

bool looks_like_path(const std::string& word) {
  for (size_t at = word.find('.'); at != word.npos; at = word.find('.', at + 1)) {
    if (std::islower(static_cast<unsigned char>(word[at + 1])) != 0) return true;
  }
  return contains(word, "/") || sys::has_entry(word);
}

// --gpu takes all the words after it, so that "RTX 4090" needs no quotes. Paths may follow them.
ScanRequest request_from(Context& context, const Arguments& arguments) {
  std::optional<std::string> gpus;
  Words paths;
  bool after_gpu = false;
  for (const auto& [flag, value, is_attached] : arguments.in_order) {
    after_gpu = !is_attached && (flag == "gpu" || (after_gpu && flag.empty() && !looks_like_path(value)));
    if (flag == "gpu" || after_gpu) {
      gpus = gpus ? cat(*gpus, flag.empty() ? ' ' : '\n', value) : value;
    } else if (flag.empty()) {
      paths.push_back(value);
    }
  }
  if (arguments.disagrees("driver")) {
    throw UsageError("--driver is given more than once; give each GPU its own, as in --gpu V100@535,H100@550");
  }
  if (arguments.disagrees("require")) throw UsageError("--require is given more than once; native includes runnable");
  return make_scan_request(context, paths, gpus, arguments.last("driver"), arguments.last("require"));
}

int run_scan(Context& context, const Arguments& arguments) {
  const Output output(arguments);
  ScanRequest request = request_from(context, arguments);
  request.ignored = output.ignored();
  ScanResult result;
  {
    Progress progress;
    request.on_file = [&](const std::string& path) { progress.show(path); };
    result = scan_files(context, request);
  }
  if (output.is_json()) {
    Output::print_json(
        result.findings, describe_scan(request, result),
        {"files", result.files.size(), [&](size_t index) { return result.files[index].record(request); }});
  } else {
    show_scan(request, result);
  }
  return exit_status(result.found_fault, result.judged_all);
}

}  // namespace

Command scan_command() {
  return {"scan",
          "judge the GPU code in files, wheels and directories without running it",
          run_scan,
          "[PATH...]",
          0,
          any_number,
          with_output_flags({{"gpu", "LIST",
                              "such as sm_90, 8.6, Hopper or 'A100, RTX 4090'; V100@535 gives one its own driver; or "
                              "nvidia-smi's CSV, or a file that holds either "
                              "(default: this machine's)",
                              true},
                             {"driver", "VERSION", "such as 12.4 or 550.54.14 (default with --gpu: any)", true},
                             {"require", "native|runnable",
                              "as a release gate: also fail on partial and unknown verdicts, on what cannot be read "
                              "and on finding no device code; "
                              "native forbids PTX alone",
                              true}}),
          "Each PATH is a file, a wheel or a directory. Without one, it scans the Python environment."};
}

}  // namespace gpushim::commands
