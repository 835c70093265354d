// A libFuzzer target for all that the scanner does with a file's bytes. tests/slow/test_fuzz.py builds and runs it.

#include <cstdlib>

#include "scan/assess.h"

using namespace gpushim;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const scan::Contents contents(Bytes(reinterpret_cast<const char*>(data), size), true);
  if (contents.cuda_needed().value_or(0) < 0) std::abort();
  for (const image::Target& target : {image::Target{90, image::Version{12, 4}}, image::Target{87, std::nullopt},
                                      image::Target{120, std::nullopt, true, size % 2 == 0}}) {
    const auto result = scan::assess(contents, {"file", std::nullopt, "GPU", target});
    if (contents.library.damage() && result.value().verdict != image::Verdict::unknown) std::abort();
    if (result && result->finding && render(to_record(*result->finding)).empty()) std::abort();
  }
  return 0;
}
