// A libFuzzer target for the reader of CUDA core dumps. tests/slow/test_fuzz.py builds and runs it.

#include <array>
#include <cstdlib>

#include "base/text.h"
#include "commands/locate/dump_text.h"
#include "formats/dump/lines.h"

using namespace gpushim;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes bytes(reinterpret_cast<const char*>(data), size);
  // Directly too, since a table inside a dump cannot change its length without breaking all around it.
  constexpr std::array<uint64_t, 4> addresses = {0, 0x30, 0x90, 0x1010};
  for (const auto& lines : dump::find_lines({bytes, bytes, bytes}, addresses)) {
    for (const dump::SourceLine& line : lines) {
      if (line.line <= 0 || line.path().empty()) std::abort();
    }
  }

  const dump::Reading reading = dump::read(bytes);
  if (reading.error && (reading.error->empty() || !reading.faults.empty() || !reading.running.empty())) std::abort();
  for (const dump::Site& site : reading.faults) {
    if (contains(render(to_record(kernel_fault(site))), "\033")) std::abort();
  }
  if (contains(running_text(reading), "\033") || running_records(reading).size() != reading.running.size())
    std::abort();
  return 0;
}
