#include "explain/start/causes.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "explain/start/checks.h"

namespace gpushim::rules {
namespace start {

Answer ruled_out(std::string cause) { return {Answer::Kind::ruled_out, std::move(cause)}; }

Answer possible(std::string cause, std::string look) {
  return {Answer::Kind::possible, std::move(cause), std::move(look)};
}

Answer shown(Blame blame, std::string why, std::string fix, Fields details) {
  return {Answer::Kind::shown, std::move(why), std::move(fix), blame, std::move(details)};
}

namespace {

// Each failure is in one of these situations.
enum Situation : uint8_t {
  wrong_library = 1,  // the code says so, from whichever call; or cuInit failed, and the versions say so
  none_visible = 2,   // cuInit, where no GPU can be visible
  in_init = 4,        // cuInit otherwise
  after_init = 8,
};

struct Cause {
  const char* name;
  uint8_t situations;
  std::array<int16_t, 5> codes;  // that it can give; none stands for all
  Check* check;
};

// The first that is shown wins, so the more exact comes first.
constexpr auto causes = std::to_array<Cause>({
    {"stub", wrong_library, {34}, stub_loaded},
    {"other-platform", wrong_library | in_init, {}, other_platforms_library},
    {"stale-link", wrong_library, {}, stale_link},
    {"shadowed", wrong_library, {}, shadowing_library},
    {"driver-in-image", wrong_library, {}, images_library},
    {"driver-updated", wrong_library, {}, driver_updated},

    {"node-permissions", none_visible, {}, node_permissions},
    {"granted-gpu-refused", none_visible, {}, granted_gpu_refused},
    {"container-lost-gpus", none_visible, {}, container_lost_gpus},
    {"gpus-withheld", none_visible, {}, gpus_withheld},
    {"module-not-loaded", none_visible, {}, module_not_loaded},
    {"gpu-nodes-missing", none_visible, {}, gpu_nodes_missing},
    {"no-gpu", none_visible, {}, no_gpu},
    {"gpus-hidden", none_visible, {}, gpus_hidden},
    {"granted-gpu-absent", none_visible, {}, granted_gpu_absent},
    {"bad-selection", none_visible, {}, bad_selection},

    {"shadow-gap", in_init, {2}, shadow_gap},
    {"address-limit", in_init | after_init, {2}, address_limit},
    {"memory-full", after_init, {2}, memory_full},
    {"node-refused", in_init, {3, 100, 304, 801, 999}, shared_node_refused},
    {"container-lost-gpus", after_init, {46, 100, 304, 800, 999}, container_lost_gpus},
    {"seccomp", in_init | after_init, {304}, seccomp_filter},
    {"node-missing", in_init, {3, 100, 304, 801, 999}, shared_node_missing},
    {"unseen-fork", in_init, {3}, unseen_fork},
    {"gpu-trouble", in_init | after_init, {}, gpu_trouble},
    {"hmm", in_init, {3}, hmm},
    {"suspended", in_init, {999}, suspended},
    {"rank-beyond-gpus", after_init, {101}, rank_beyond_gpus},
    {"ordinal-beyond-gpus", after_init, {101}, ordinal_beyond_gpus},
    {"exclusive-mode", in_init | after_init, {46}, exclusive_mode},
    {"unlicensed", in_init | after_init, {102}, unlicensed},
    {"mps-full", in_init | after_init, {808, 809}, mps_full},
    {"mps-permissions", in_init | after_init, {805}, mps_permissions},
    {"mps-server", in_init | after_init, {805, 806, 807}, mps_server},
    {"fabric-manager", in_init | after_init, {401, 802}, fabric_manager},
    {"fabric-state", in_init | after_init, {401, 802, 919}, fabric_state},
    {"wsl-library-missing", in_init, {500}, wsl_library_missing},
    {"windows-driver", in_init, {}, windows_driver},
    {"newer-library", in_init, {}, newer_library},
    {"gpu-fault", in_init | after_init, {3, 100, 304, 999}, gpu_fault},
});

Situation situation_of(const Scene& scene) {
  if (driver::blames_library(scene.call.result)) return wrong_library;
  if (scene.call.stage != driver::Stage::init) return after_init;
  if (scene.sees_no_gpu()) return none_visible;
  return cannot_fit_module(scene) ? wrong_library : in_init;
}

Diagnosis shown_cause(const char* name, Answer answer) {
  answer.details.push_back({"cause", name});
  return {name, std::move(answer.text), std::move(answer.help), answer.blame, std::move(answer.details)};
}

Diagnosis consult_table(const Scene& scene) {
  const Situation situation = situation_of(scene);
  std::vector<std::string> excluded;
  std::vector<std::string> candidates;
  std::vector<std::string> looks;
  for (const Cause& cause : causes) {
    const bool gives_code = cause.codes[0] == 0 || std::ranges::count(cause.codes, scene.call.result) != 0;
    if ((cause.situations & situation) == 0 || !gives_code) continue;
    Answer answer = cause.check(scene);
    if (answer.kind == Answer::Kind::shown) return shown_cause(cause.name, std::move(answer));
    if (answer.kind == Answer::Kind::ruled_out) excluded.push_back(std::move(answer.text));
    if (answer.kind != Answer::Kind::possible) continue;
    candidates.push_back(std::move(answer.text));
    looks.push_back(std::move(answer.help));
  }
  return {"",
          cat("not known", candidates.empty() ? "" : "; possibly ", join(candidates, "; or ")),
          looks.empty()
              ? "see whether `nvidia-smi` works here; with driver 575 or later, CUDA_LOG_FILE=stderr may say more"
              : join(looks, "; "),
          Blame::machine,
          {{"evidence", excluded.empty() ? Value() : Value("ruled out: " + join(excluded, "; "))},
           {"health", scene.gpus && scene.gpus->is_stuck ? Value("not known, as " + scene.gpus->failure) : Value()}}};
}

}  // namespace
}  // namespace start

Diagnosis diagnose(const FailedStart& failure, const HostState& host) { return start::consult_table({failure, host}); }

bool has_wrong_library(const FailedStart& failure, const HostState& host) {
  return start::situation_of({failure, host}) == start::wrong_library;
}

std::optional<Diagnosis> diagnose_hardware(const FailedStart& failure, const HostState& host) {
  start::Answer answer = start::gpu_trouble({failure, host});
  if (answer.kind != start::Answer::Kind::shown) return std::nullopt;
  return start::shown_cause("gpu-trouble", std::move(answer));
}

}  // namespace gpushim::rules
