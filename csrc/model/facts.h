// What a job tells the explainer: typed facts, each beside the plain finding that the core made of them.
//
// The job runs `gpushim --child explain`, and writes a Request to its stdin. The result is one line of JSON:
//
//   {"answers": [[FINDING, ...], ...], "nvml_is_stuck": false}
//
// with a list for each question. Findings travel as to_message() writes them.
#pragma once

#include <variant>

#include "model/device.h"
#include "model/failed_start.h"
#include "model/frameworks.h"
#include "model/images/findings.h"
#include "model/loads/walk.h"

namespace gpushim {

// The `gpushim` executable's first argument when another of gpushim's processes runs it. A task's name follows.
inline constexpr const char* child_flag = "--child";

// A step of starting has failed for the first time. Is its GPU in trouble, which no retry would cure?
struct FirstFailure {
  FailedStart start;
  GPUSHIM_MEMBERS(start)
};

// Memory ran out on one of these GPUs.
struct FullGpus {
  std::vector<driver::Device> devices;
  Frameworks frameworks = {};  // in the process
  bool in_allocation = false;  // and not in making a context or a stream
  GPUSHIM_MEMBERS(devices, frameworks, in_allocation)
};

// A fault has ended the context on one of these GPUs.
struct DeadContext {
  std::string call;
  driver::Result result;
  std::vector<driver::Device> devices;
  Frameworks frameworks = {};  // in the process
  GPUSHIM_MEMBERS(call, result, devices, frameworks)
};

// The finding is about this file, whose package is wanted.
struct OwnedFile {
  std::string path;
  GPUSHIM_MEMBERS(path)
};

// Do any of these conflict?
struct LoadedLibraries {
  std::vector<std::string> paths;
  GPUSHIM_MEMBERS(paths)
};

struct FailedLoad {
  std::string name;        // as given to dlopen
  std::string caller;      // the file that called
  std::string complaint;   // the loader's; empty if the program did not ask for it
  bool was_last = false;   // the job loaded little or nothing afterwards, and soon ended
  bool is_needed = false;  // the job cannot use its GPU without it, so that its absence alone is a cause
  GPUSHIM_MEMBERS(name, caller, complaint, was_last, is_needed)
};

// A job has failed, is about to abort, or has done without its GPU. Are its libraries the cause?
struct LibraryTrouble {
  enum class Outcome : uint8_t { failed, failed_after_gpu_work, ran_without_gpu };
  Outcome outcome;
  std::string executable;
  std::string invoked_as;  // argv[0], which for Python leads to its virtual environment
  std::vector<std::string> loaded;
  std::vector<FailedLoad> failed_loads;  // the latest first
  GPUSHIM_MEMBERS(outcome, executable, invoked_as, loaded, failed_loads)
};

using AnyFacts = std::variant<FailedStart, FirstFailure, AbsentDriver, OldDriver, FullGpus, DeadContext,
                              rules::UnfitCode, OwnedFile, LoadedLibraries, LibraryTrouble, loads::Opening>;

// One of those, encoded, since the core only keeps and sends them.
struct Facts {
  size_t kind = 0;  // its index in AnyFacts
  std::string bytes;
  GPUSHIM_MEMBERS(kind, bytes)

  explicit operator bool() const { return !bytes.empty(); }
};

template <class T, size_t kind = 0>
Facts facts_of(const T& typed) {
  if constexpr (std::is_same_v<T, std::variant_alternative_t<kind, AnyFacts>>) {
    return {kind, wire::encode(typed)};
  } else {
    return facts_of<T, kind + 1>(typed);
  }
}

struct Question {
  std::string plain;  // the finding as JSON; empty where the explainer makes its own
  Facts facts;
  GPUSHIM_MEMBERS(plain, facts)
};

struct Request {
  pid_t job;
  std::string preloads;  // the job's LD_PRELOAD, which the explainer runs without
  bool nvml_is_stuck;    // by an earlier answer, so that the job does not wait for it again
  std::vector<Question> questions;
  GPUSHIM_MEMBERS(job, preloads, nvml_is_stuck, questions)
};

// What goes to stdin. The layout of the request may change with each release, and that of this may not.
struct Envelope {
  std::string version;
  std::string request;
  GPUSHIM_MEMBERS(version, request)
};

// The explainer's descriptor for its result.
inline constexpr int explainers_result = 3;

}  // namespace gpushim
