// A libFuzzer target for all that the scanner does with a file's bytes. tests/slow/test_fuzz.py builds and runs it.

#include <cstdlib>

#include "commands/scan/examine.h"
#include "commands/scan/package.h"
#include "commands/scan/wording.h"

using namespace gpushim;

namespace {

void read_as_wheel(Bytes bytes) {
  std::vector<scan::ZipMember> members;
  if (scan::read_zip_index(bytes, members)) return;
  for (const scan::ZipMember& member : members) {
    uint64_t unpacked = 0;
    const Error error = unzip(bytes, member, [&](Bytes piece) { return (unpacked += piece.size()) != 0; });
    if (error ? unpacked > member.size : unpacked != member.size) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes bytes(reinterpret_cast<const char*>(data), size);
  read_as_wheel(bytes);
  commands::ScanRequest request;
  if (size % 2 == 0) request.driver = {image::Version{12, 4}};
  for (const int arch : {87, 90, 120}) request.add_gpu({arch});
  scan::Examined examined = scan::examine_bytes(bytes, {"file", "file"}, request);
  if (examined.part) {
    const scan::Weighed weighed = scan::weigh({&*examined.part, 1}, request, {false, false, false});
    for (const scan::Trouble& trouble : weighed.troubles) examined.findings.push_back(finding_for(trouble, request));
  }
  for (const Finding& finding : examined.findings) {
    if (render(to_record(finding)).empty()) std::abort();
  }
  return 0;
}
