#include "preload/trail/lanes.h"

#include <pthread.h>

#include <bit>
#include <map>

#include "base/shared.h"
#include "base/shield.h"
#include "preload/driver/devices.h"
#include "preload/driver/queries.h"
#include "preload/trail/cache.h"
#include "preload/trail/calls.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

constexpr uint64_t every_seat = UINT64_MAX;

struct LaneUse {
  std::atomic<uint64_t> seats;  // a bit for each that is taken
  std::atomic<bool> is_waiting;
  std::atomic<abi::DeviceAddress> marks;
};

// A lane's key is that of its stream, or 0. The keys are apart, since each launch searches them.
struct LaneUses {
  std::array<std::atomic<uint64_t>, max_lanes> keys;
  std::array<LaneUse, max_lanes> uses;
};

struct ContextUse {
  abi::Context handle;
  abi::DeviceAddress address;  // 0 while it is being registered
};

constinit std::atomic<LaneUses*> lanes{nullptr};
// By their index in the trail. Its lock is also held while a lane changes hands.
constinit Shared<std::map<uint8_t, ContextUse>> contexts;

// A default stream's handle is a small number, which means another stream in each context, or in each thread.
uint64_t key_of(abi::Stream stream) {
  if (address_of(stream) > abi::per_thread_stream) return address_of(stream);
  // A new thread may get the address of one that has left work behind. Drivers before CUDA 12 give no id.
  if (unsigned long long id = 0; address_of(stream) == abi::per_thread_stream && calls.stream_id(stream, &id))
    return mixed(0, id) | 1;
  abi::Context context = nullptr;
  calls.current_context(&context);
  return mixed(address_of(context), address_of(stream) == abi::per_thread_stream ? pthread_self() : 0) | 1;
}

std::optional<size_t> lane_of(uint64_t key) {
  const LaneUses* all = lanes.load(std::memory_order_acquire);
  const size_t used = all != nullptr ? current.load()->header.lanes_used.load() : 0;
  for (size_t lane = 0; lane < used; ++lane) {
    if (all->keys[lane].load(std::memory_order_acquire) == key) return lane;
  }
  return std::nullopt;
}

std::optional<Seat> seat_in(size_t lane, uint64_t key) {
  LaneUse& use = lanes.load()->uses[lane];
  uint64_t taken = use.seats.load(std::memory_order_relaxed);
  do {
    if (taken == every_seat) return std::nullopt;
  } while (!use.seats.compare_exchange_weak(taken, taken | (taken + 1)));
  const auto index = static_cast<uint8_t>(std::countr_one(taken));
  const Seat seat{static_cast<uint16_t>(lane), index, use.marks + index * sizeof(uint32_t)};
  if (lanes.load()->keys[lane] == key) return seat;
  leave(seat);
  return std::nullopt;
}

// Takes every seat of a lane that has nothing pending.
bool vacate(size_t lane) {
  LaneUse& use = lanes.load()->uses[lane];
  if (uint64_t none = 0; !use.seats.compare_exchange_strong(none, every_seat)) return false;
  bool is_free = false;
  contained([&] { is_free = is_idle(*current, lane); });
  if (!is_free) use.seats = 0;
  return is_free;
}

// A destroyed stream's lane is best, then a new one, and then that of any idle stream.
std::optional<size_t> vacate_any() {
  const size_t used = current.load()->header.lanes_used;
  for (size_t lane = 0; lane < used; ++lane) {
    if (lanes.load()->keys[lane] == 0 && vacate(lane)) return lane;
  }
  for (size_t turn = 0; turn < max_lanes; ++turn) {
    if (const size_t lane = (used + turn) % max_lanes; vacate(lane)) return lane;
  }
  return std::nullopt;
}

std::optional<Seat> open_lane(abi::Stream stream, uint64_t key) {
  const auto marks = marks_for(stream);
  const auto turn = contexts.lock();
  if (lanes == nullptr) lanes = new LaneUses();
  if (const auto opened_meanwhile = lane_of(key)) return seat_in(*opened_meanwhile, key);
  const auto index = marks ? vacate_any() : std::nullopt;
  if (!marks || !index) return std::nullopt;
  Trail& trail = *current;
  Lane& lane = trail.lanes[*index];
  lane.retired = lane.latest.load();
  lane.stream = address_of(stream);
  lane.context = marks->index;
  LaneUse& use = lanes.load()->uses[*index];
  use.marks = marks->address + *index * sizeof(Marks::lanes[0]);
  use.is_waiting = true;  // nothing is known of what the stream was given before
  lanes.load()->keys[*index] = key;
  use.seats = 0;
  trail.header.lanes_used = std::max<uint32_t>(trail.header.lanes_used, *index + 1);
  return seat_in(*index, key);
}

// Returns the address for the GPU, or 0.
abi::DeviceAddress register_marks(abi::Context context, uint8_t index) {
  Trail& trail = *current;
  abi::DeviceAddress address = 0;
  if (!calls.push_context(context)) return 0;
  for (auto& word : trail.marks[index].graphs) word.store(0, std::memory_order_relaxed);
  // In the usual mode, registering memory would ruin a capture that any thread is making.
  auto mode = abi::CaptureMode::relaxed;
  calls.exchange_capture_mode(&mode);
  if (calls.register_memory(&trail.marks[index], sizeof(Marks), abi::portable_and_mapped))
    calls.device_address(&address, &trail.marks[index], 0U);
  calls.exchange_capture_mode(&mode);
  std::optional<driver::Device> device;
  contained([&] { device = driver::identify_device(driver::current_device()); });
  calls.pop_context(&context);
  trail.header.contexts[index].device = device ? device->index : 0;
  trail.header.contexts[index].gpu_name = device ? store_text(device->name) : 0;
  return address;
}

}  // namespace

std::optional<Seat> take_seat(abi::Stream stream) {
  const uint64_t key = key_of(stream);
  const auto lane = lane_of(key);
  std::optional<Seat> seat = lane ? seat_in(*lane, key) : std::nullopt;
  if (!seat) shielded([&] { seat = open_lane(stream, key); });
  return seat;
}

void leave(const Seat& seat) { lanes.load()->uses[seat.lane].seats &= ~(uint64_t{1} << seat.index); }

void note_wait(abi::Stream stream) {
  if (const auto lane = lane_of(key_of(stream))) lanes.load()->uses[*lane].is_waiting = true;
}

bool take_wait(const Seat& seat) {
  std::atomic<bool>& is_waiting = lanes.load()->uses[seat.lane].is_waiting;
  return is_waiting.load(std::memory_order_relaxed) && is_waiting.exchange(false);
}

void forget_stream(abi::Stream stream) {
  uint64_t key = address_of(stream);
  if (const auto lane = lane_of(key)) lanes.load()->keys[*lane].compare_exchange_strong(key, 0);
}

std::optional<ContextMarks> marks_for(abi::Stream stream) {
  abi::Context context = nullptr;
  if (!calls.context_of_stream(stream, &context)) return std::nullopt;
  auto known = contexts.lock();
  for (const auto& [index, use] : *known) {
    if (use.handle == context && use.address != 0) return ContextMarks{index, use.address};
  }
  uint8_t index = 0;
  while (known->contains(index)) ++index;
  if (index == max_contexts) return std::nullopt;
  (*known)[index] = {context, 0};
  known.reset();

  const abi::DeviceAddress address = register_marks(context, index);
  known = contexts.lock();
  (*known)[index].address = address;
  if (address == 0) known->erase(index);
  return address != 0 ? std::optional(ContextMarks{index, address}) : std::nullopt;
}

void forget_ended_contexts() {
  Trail& trail = *current;
  const std::map<uint8_t, ContextUse> known = *contexts.lock();
  for (const auto& [index, use] : known) {
    unsigned type = 0;
    if (use.address == 0 || calls.pointer_attribute(&type, abi::PointerAttribute::memory_type, use.address)) continue;
    const auto turn = contexts.lock();
    turn->erase(index);
    for (size_t lane = 0; lane < trail.header.lanes_used; ++lane) {
      if (trail.lanes[lane].context != index) continue;
      lanes.load()->keys[lane] = 0;
      trail.lanes[lane].retired = trail.lanes[lane].latest.load();
    }
  }
}

}  // namespace gpushim::trail
