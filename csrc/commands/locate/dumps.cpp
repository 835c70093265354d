#include "commands/locate/dumps.h"

#include <cstdio>

#include "base/files.h"
#include "base/text.h"
#include "base/usage_error.h"
#include "commands/locate/dump_text.h"

namespace gpushim::commands {
namespace {

constexpr size_t max_shown_faults = 5;
constexpr size_t max_listed_faults = 1000;

// The directory may hold logs and other files too. A dump that the driver never finished is known by its name.
std::vector<std::string> dumps_in(const std::string& directory) {
  std::vector<std::string> paths;
  for (const std::string& name : sys::list_directory(directory)) {
    const std::string path = cat(directory, directory.ends_with('/') ? "" : "/", name);
    if (name.ends_with(".nvcudmp") || dump::is_dump(sys::MappedFile(path).bytes())) paths.push_back(path);
  }
  if (paths.empty()) {
    throw UsageError(cat(directory,
                         " holds no CUDA core dump that can be read; the driver writes one at a GPU fault under ",
                         "`gpushim run --dump DIR`"));
  }
  return paths;
}

dump::Reading read_dump(const std::string& path) {
  const sys::MappedFile file(path);
  return file.error() ? dump::Reading{{}, {}, file.error()} : dump::read(file.bytes(), sys::release_pages);
}

void print_reading(const dump::Reading& reading, const std::vector<Finding>& faults) {
  if (faults.empty()) say("The dump records no fault.\n" + dump::running_text(reading));
  for (size_t i = 0; i < std::min(faults.size(), max_shown_faults); ++i) say(shown(faults[i]));
  if (faults.size() > max_shown_faults)
    say(cat("and faults at ", reading.faults.size() - max_shown_faults, " more places, which --json lists"));
}

}  // namespace

int show_dumps(const Output& output, const std::string& path) {
  const bool is_directory = sys::is_directory(path);
  std::vector<Finding> all;
  Value::List running, unread;
  for (const std::string& file : is_directory ? dumps_in(path) : std::vector{path}) {
    const dump::Reading reading = read_dump(file);
    if (reading.error && !is_directory) throw UsageError(cat(file, ": ", *reading.error));
    if (reading.error) {
      std::fprintf(stderr, "gpushim locate: %s\n", printable(cat(file, ": ", *reading.error)).c_str());
      unread.emplace_back(file);
      continue;
    }
    std::vector<Finding> faults;
    for (const dump::Site& site : reading.faults) {
      if (faults.size() < max_listed_faults)
        faults.emplace_back(dump::kernel_fault(site)).details.push_back({"dump", file});
    }
    faults = output.without_ignored(std::move(faults));
    if (!output.is_json() && is_directory) say(printable(file) + ':');
    if (!output.is_json()) print_reading(reading, faults);
    all.insert(all.end(), faults.begin(), faults.end());
    for (const Value& site : dump::running_records(reading)) running.push_back(site);
  }
  if (output.is_json()) Output::print_json(all, {{"running", running}, {"unread", unread}});
  return exit_status(has_error(all), /*judged_all=*/unread.empty());
}

}  // namespace gpushim::commands
