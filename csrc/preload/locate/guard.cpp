// Under GPUSHIM_LOCATE, arms the driver's core dump before the first context, and names the kernel in it before the
// driver aborts.

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <map>
#include <utility>

#include "base/installation.h"
#include "base/shared.h"
#include "base/shield.h"
#include "base/text.h"
#include "model/dump_channel.h"
#include "model/options/current.h"
#include "preload/driver/dumps.h"
#include "preload/driver/queries.h"
#include "preload/driver/state.h"
#include "preload/guard.h"
#include "preload/journal/journal.h"
#include "preload/loader/core_object.h"
#include "preload/locate/obstacles.h"
#include "preload/locate/owners.h"
#include "preload/locate/requests.h"
#include "preload/locate/verdict.h"

namespace gpushim::guards {
namespace {

// Well below the usual limit of 1,024 descriptors.
constexpr int max_armed_contexts = 128;

enum class Arming { undecided, deciding, declined, armed };

struct Armed {
  std::optional<sys::Descriptor> dump;
  std::map<int, int> buses;
};

constinit std::atomic<Arming> arming{Arming::undecided};
constinit std::atomic<int> armed_contexts{0};
constinit std::atomic<bool> is_reading_dump{false};
constinit Shared<Armed> armed;

void decline_arming(const Obstacle& obstacle, std::string_view scope = "this process") {
  arming = Arming::declined;
  journal::record({"unwatched",
                   Severity::warning,
                   cat("GPUSHIM_LOCATE is on, but a faulting kernel cannot be named in ", scope),
                   obstacle.help,
                   {{"why", obstacle.why}, {"variable", "GPUSHIM_LOCATE"}, {"cause", obstacle.cause}},
                   "locate"});
}

std::optional<Obstacle> try_arming(int device) {
  if (auto obstacle = obstacle_to_arming(device)) return obstacle;
  if (sys::find_command(loader::core_path()).empty()) {
    return Obstacle{"no-reader", "the `gpushim` command, which reads the dump, is not installed with this library",
                    "load libgpushim.so from a whole installation, not a copy of it alone"};
  }
  sys::Descriptor dump = sys::create_dump_file();
  const std::string path = cat("/proc/self/fd/", dump.get());
  if (!dump || access(path.c_str(), W_OK) != 0) {
    return Obstacle{"no-file", "there is no file in memory for the dump: " + sys::error_text(errno),
                    "mount /proc, and allow memfd_create"};
  }
  if (!driver::arm_dumps(path)) {
    return Obstacle{"old-driver", "this driver cannot take a light core dump", "use a driver for CUDA 12.6 or later"};
  }
  armed.lock()->dump.emplace(std::move(dump));
  return std::nullopt;
}

bool is_first_to_decide() {
  Arming expected = Arming::undecided;
  return options().locate && arming.compare_exchange_strong(expected, Arming::deciding);
}

class Locate final : public Guard {
  void context_coming(const driver::Call& call) const override {
    if (driver::initialised_in() != getpid() && !driver::ask_device_count()) return;  // the call will fail
    if (is_first_to_decide()) {
      std::optional<Obstacle> obstacle;
      const bool finished = contained([&] { obstacle = try_arming(*call.device); });
      arming = finished && !obstacle ? Arming::armed : Arming::declined;
      if (obstacle) decline_arming(*obstacle);
    }
    // Or this thread's context, for another GPU, would come too soon to be armed.
    for (int waited_ms = 0; arming == Arming::deciding && waited_ms < 1000; ++waited_ms) usleep(1000);
    const bool is_new = call.name != "cuDevicePrimaryCtxRetain" || !driver::has_primary_context(*call.device);
    if (arming != Arming::armed || !is_new) return;
    if (++armed_contexts <= max_armed_contexts) return offer_request_pipe();
    driver::stop_arming_dumps();
    decline_arming(
        {"many-contexts",
         cat("it has made ", max_armed_contexts, " contexts, and the driver keeps a descriptor for each armed one"),
         "nothing, unless a later context faults; then run that part of the program by itself"},
        "the contexts that this process makes from now on");
  }

  void started(const driver::Call& call) const override {
    if (arming == Arming::armed && call.stage == driver::Stage::context) withdraw_request_pipe(driver::success);
  }

  void tried(const driver::Call& call, const driver::Tries& tries,
             std::optional<driver::Clock::duration>& /*pause*/) const override {
    if (arming == Arming::armed && call.stage == driver::Stage::context) withdraw_request_pipe(tries.latest);
  }

  void device_used(const driver::Device& device) const override {
    if (is_first_to_decide()) decline_arming(armed_too_late());
    if (arming != Arming::armed) return;
    const auto bus = driver::ask_attribute(device.index, driver::abi::Attribute::pci_bus);
    if (bus) armed.lock()->buses[device.index] = *bus;
  }

  void configured() const override {
    if (!driver::activity().devices_used.empty() && is_first_to_decide()) decline_arming(armed_too_late());
  }

  void image_loaded(const driver::Call& call, const driver::ImageLoad& load,
                    driver::Result& /*for_host*/) const override {
    const bool is_wanted = arming == Arming::armed || (options().locate && arming != Arming::declined);
    if (is_wanted && load.result == driver::success && !call.name.starts_with("cuLink")) note_image_owner(call, load);
  }

  void aborting(std::optional<int>& status) const override {
    auto state = armed.lock();
    if (!state->dump) return;
    const int dump = state->dump->get();
    const std::map<int, int> buses = state->buses;
    state.reset();
    // A second GPU's fault must not end the process before the first is told. That takes less than this.
    if (is_reading_dump.exchange(true)) return static_cast<void>(sleep(30));
    sys::seal_dump(dump);
    if (!record_dump(dump, buses)) return;
    journal::prepare_strict_exit(/*handlers_follow=*/true);
    status = journal::strict_exit_status;
  }
};

}  // namespace

const Guard& locate() {
  static constinit const Locate instance;
  return instance;
}

}  // namespace gpushim::guards
