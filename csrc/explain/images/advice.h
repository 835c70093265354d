// The cause and the fix for code that does not suit a GPU, for the explainer and for scan.
#pragma once

#include "model/images/findings.h"

namespace gpushim::rules {

// `plain` is the plain_finding() of `code`.
Finding with_advice(Finding plain, const UnfitCode& code);
inline Finding explain(const UnfitCode& code, Severity severity) {
  return with_advice(plain_finding(code, severity), code);
}

// For code of which it cannot be told whether it runs. `unpack_failure` says why a payload stayed closed, if one did.
Finding explain_unknown(const Subject& subject, const LibraryVerdict& verdict,
                        const std::optional<image::UnpackFailure>& unpack_failure, Severity severity);

// Whether all of the code is for newer GPUs.
bool is_too_old_for(const LibraryVerdict& verdict, int arch);

}  // namespace gpushim::rules
