// What is wrong with one file on one GPU, as facts. wording.cpp makes a finding of it.
#pragma once

#include "commands/scan/part.h"
#include "commands/scan/request.h"

namespace gpushim::scan {

struct Trouble {
  enum Kind : uint8_t {
    code,          // the file's verdict is not `native`
    later_cuda,    // a later major version of CUDA built it than the driver supports
    compiler,      // it is a compiler that cannot build for the GPU
    nvrtc_ptx,     // it gives the driver PTX from an NVRTC that is newer than the driver
    not_compiled,  // it is the evidence that its package compiles at run time
  };

  const Part* part;
  uint32_t column;
  Kind kind;
  const char* excuse = nullptr;        // why it is only a note
  bool rest_runs = false;              // the package's other libraries run, or the kernels that it compiles do
  Severity severity = Severity::note;  // see severity_of() in package.cpp
};

// Its file must have kernels.
inline const rules::LibraryVerdict& verdict_of(const Trouble& trouble) {
  return *trouble.part->outcomes[trouble.column].verdict;
}
Code code_of(const Trouble& trouble);
// True if the file could not be judged, rather than known to fail.
bool is_doubt(const Trouble& trouble);

// The oldest driver that compiles the PTX of that NVRTC.
image::Version driver_for_ptx_of(const Part& nvrtc);

// Leaves one `later_cuda` for each file and driver, however many GPUs have that driver. It keeps the most severe among
// the GPUs that the file has code for. In a list of supported GPUs, it also drops the other troubles.
void merge_later_cuda(std::vector<Trouble>& troubles, const commands::ScanRequest& request);

}  // namespace gpushim::scan
