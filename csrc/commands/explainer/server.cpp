#include "commands/explainer/server.h"

#include <fcntl.h>

#include "base/environment.h"
#include "base/environment_copy.h"
#include "base/files.h"
#include "base/json.h"
#include "base/usage_error.h"
#include "commands/explainer/explainer.h"

namespace gpushim::commands {
namespace {

// A child that is stuck in NVML must not keep the job's files, pipes or locks.
void drop_inherited_files() {
  for (const std::string& name : sys::list_directory("/proc/self/fd")) {
    if (const int file = std::stoi(name); file > STDERR_FILENO) fcntl(file, F_SETFD, FD_CLOEXEC);
  }
}

Envelope read_envelope() {
  std::string bytes;
  std::array<char, 1 << 16> block{};
  for (ssize_t size = 0; (size = read(STDIN_FILENO, block.data(), block.size())) > 0;) {
    if (auto envelope = wire::decode<Envelope>(bytes.append(block.data(), size))) return std::move(*envelope);
  }
  throw UsageError("the job's request ended too soon");
}

template <class T>
T decoded(Bytes bytes) {
  auto value = wire::decode<T>(bytes);
  if (!value) throw UsageError("it is from another build than the job's libgpushim.so");
  return std::move(*value);
}

template <size_t kind = 0>
AnyFacts typed_facts(const Facts& facts) {
  if constexpr (kind + 1 < std::variant_size_v<AnyFacts>) {
    if (facts.kind != kind) return typed_facts<kind + 1>(facts);
  }
  return decoded<std::variant_alternative_t<kind, AnyFacts>>(facts.bytes);
}

}  // namespace

void serve_job() {
  drop_inherited_files();
  const Envelope envelope = read_envelope();
  if (envelope.version != GPUSHIM_VERSION)
    throw UsageError(cat("it is release " GPUSHIM_VERSION ", and the job's libgpushim.so is ", envelope.version));
  const auto request = decoded<Request>(envelope.request);
  // The rules then see the job's preloads, and no child gets them.
  keep_environment(cat("LD_PRELOAD=", request.preloads, '\0', sys::copy_environment().value_or("")));

  Context context;
  Explainer explainer(context, request.job, request.nvml_is_stuck);
  Value::List answers;
  for (const auto& [plain, facts] : request.questions) {
    Value::List findings;
    for (const Finding& finding : explainer.answer(from_record(parse_json(plain)), typed_facts(facts)))
      findings.emplace_back(to_message(finding));
    answers.emplace_back(std::move(findings));
  }
  const Fields result = {{"answers", answers}, {"nvml_is_stuck", explainer.nvml_is_stuck()}};
  sys::write_all(explainers_result, Value(result).json() + '\n');
}

}  // namespace gpushim::commands
