#include "findings/identity.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>

#include "base/environment.h"
#include "base/text.h"

namespace gpushim {
namespace {

// Innermost launcher first: torchrun under srun has a rank of its own.
constexpr std::array rank_variables = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"};
// Outermost first: one allocation is one job, however many launches it holds.
constexpr std::array job_variables = {"SLURM_JOB_ID",        "SLURM_JOBID",    "PBS_JOBID",
                                      "LSB_JOBID",           "FLUX_JOB_ID",    "JOB_ID",
                                      "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"};

std::optional<std::string> job_id() {
  for (const char* variable : job_variables) {
    const auto value = trim(environment(variable));
    if (!value.empty() && value != "none") return std::string(value);  // "none" is torchrun's default
  }
  return std::nullopt;
}

// Not gmtime_r: it takes the time zone's lock, which a forked child may inherit held.
std::string utc_now() {
  using namespace std::chrono;
  const auto now = floor<seconds>(system_clock::now());
  const year_month_day date(floor<days>(now));
  const hh_mm_ss time(now - floor<days>(now));
  std::array<char, 96> text{};
  const int size =
      std::snprintf(text.data(), text.size(), "%04d-%02u-%02uT%02ld:%02ld:%02ldZ", static_cast<int>(date.year()),
                    static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), time.hours().count(),
                    time.minutes().count(), time.seconds().count());
  return {text.data(), static_cast<size_t>(size)};
}

}  // namespace

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

std::optional<int> job_rank() {
  for (const char* variable : rank_variables) {
    auto text = trim(environment(variable));
    if (const auto rank = take_number(text); rank && text.empty()) return rank;
  }
  return std::nullopt;
}

void add_identity(Fields& record) {
  record.insert(
      record.end(),
      {{"time", utc_now()}, {"host", host_name()}, {"pid", getpid()}, {"rank", job_rank()}, {"job", job_id()}});
}

}  // namespace gpushim
