#include "model/findings/identity.h"

#include <sys/auxv.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>

#include "base/bytes.h"
#include "base/environment.h"
#include "base/text.h"

namespace gpushim {
namespace {

using Clock = std::chrono::system_clock;
// Each list is built on the stack, since every process would have to relocate a table of pointers.
using Variables = std::initializer_list<const char*>;

std::optional<std::string> first_text(Variables variables) {
  for (const char* variable : variables) {
    const auto value = unquoted(environment(variable));
    if (!value.empty() && value != "none") return std::string(value);  // "none" is torchrun's default
  }
  return std::nullopt;
}

std::optional<int> first_number(Variables variables) {
  for (const char* variable : variables) {
    auto text = unquoted(environment(variable));
    if (const auto number = take_number(text); number && text.empty()) return number;
  }
  return std::nullopt;
}

// Where the scheduler has no steps, each run of an MPI launcher is one.
std::optional<std::string> step_id() {
  if (const auto of_slurm = slurm_step()) return cat(*of_slurm);
  auto step = first_text({"PALS_APID"});
  if (step) return step;
  step = first_text({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
  return step != job_id() ? step : std::nullopt;
}

std::optional<int> array_task() {
  const auto task =
      first_number({"SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID", "SGE_TASK_ID", "JOB_COMPLETION_INDEX"});
  if (task) return task;
  const auto of_lsf = first_number({"LSB_JOBINDEX"});
  return of_lsf != 0 ? of_lsf : std::nullopt;  // LSF gives 0 to a job that is no array
}

// Not getpwuid: it loads libraries, and may ask a server.
std::string user_name() { return first_text({"SLURM_JOB_USER", "USER", "LOGNAME"}).value_or(cat(getuid())); }

// As given to exec, so a script has its own name. Arguments may hold secrets, and other users read the logs.
const char* program_path() {
  const char* path = pointer_to<const char>(getauxval(AT_EXECFN));
  return path != nullptr ? path : "";
}

// Not gmtime_r: it takes the time zone's lock, which a forked child may inherit held.
std::string in_utc(Clock::time_point moment) {
  using namespace std::chrono;
  const auto now = floor<seconds>(moment);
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
  if (auto name = first_text({"GPUSHIM_HOST", "SLURMD_NODENAME", "NODE_NAME"})) return std::move(*name);
  utsname names{};
  uname(&names);
  return names.nodename;
}

// Outermost first: one allocation is one job, however many launches it holds.
std::optional<std::string> job_id() {
  return first_text({"SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID",
                     "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"});
}

// The special ids are negative, or from 0xfffffff0 up, and so neither is read as a number here.
std::optional<int> slurm_step() { return first_number({"SLURM_STEP_ID", "SLURM_STEPID"}); }

// Innermost launcher first: torchrun under srun has a rank of its own.
std::optional<int> job_rank() {
  return first_number({"RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                       "JSM_NAMESPACE_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "SLURM_PROCID"});
}

void add_identity(Fields& record) {
  using namespace std::chrono;
  const auto now = Clock::now();
  record.insert(record.end(), {{"time", in_utc(now)},
                               {"microsecond", floor<microseconds>(now - floor<seconds>(now)).count()},
                               {"host", host_name()},
                               {"pid", getpid()},
                               {"user", user_name()},
                               {"program", program_path()},
                               {"rank", job_rank()},
                               {"job", job_id()},
                               {"step", step_id()},
                               {"array_task", array_task()},
                               {"restart", first_number({"SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"})}});
}

}  // namespace gpushim
