// Asks a process that runs under GPUSHIM_LOCATE for a dump. Each step throws UsageError with its cause.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "formats/dump/dump.h"
#include "model/dump_channel.h"

namespace gpushim::dump {

class ArmedProcess {
 public:
  // It disturbs nothing. It holds the process's files open, so a later process with this pid is safe from it.
  explicit ArmedProcess(pid_t pid);

  // "process 812 (python train.py)"; printable.
  [[nodiscard]] const std::string& label() const { return label_; }
  // This ends the process.
  [[nodiscard]] Reading take_dump(double timeout) const;

 private:
  ArmedProcess(pid_t pid, const sys::DumpChannel& channel);

  pid_t pid_;
  std::string label_;
  sys::Descriptor dump_;
  std::vector<sys::Descriptor> requests_;
};

Reading read_file(const std::string& path);

}  // namespace gpushim::dump
