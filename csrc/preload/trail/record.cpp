#include "preload/trail/record.h"

#include "preload/driver/listeners.h"
#include "preload/trail/calls.h"
#include "preload/trail/frames.h"
#include "preload/trail/graphs.h"
#include "preload/trail/kernels.h"
#include "preload/trail/store.h"

namespace gpushim::trail {
namespace {

bool is_dead(driver::Result result) { return driver::class_of(result) == driver::ErrorClass::sticky; }

}  // namespace

Recording::Recording(Kind kind, const void* handle, abi::Stream stream) : trail_(current), stream_(stream) {
  if (trail_ == nullptr) return;
  // This fails where the call itself will: in a forked child, in a dead context, or for a bad stream.
  auto capture = abi::CaptureStatus::none;
  if (!calls.is_capturing(stream, &capture)) return;

  Header& header = trail_->header;
  if (kind == Kind::kernel) subject_.what = kernel_text(pointer_to<abi::OpaqueFunction>(address_of(handle)));
  if (kind == Kind::graph) subject_.what = graph_number(pointer_to<abi::OpaqueGraphExec>(address_of(handle)));
  const auto stack = current_stack();
  subject_.stack = stack ? *stack : header.last_stack.load(std::memory_order_relaxed);
  header.last_stack.store(subject_.stack, std::memory_order_relaxed);
  if (kind == Kind::kernel) header.last_kernel.store(subject_.what, std::memory_order_relaxed);
  progress_.kind = kind;
  progress_.is_borrowed_stack = !stack;

  is_captured_ = capture != abi::CaptureStatus::none;
  if (is_captured_) {
    shielded([&] { note_captured(stream, kind, subject_, !stack); });
    return;
  }
  seat_ = take_seat(stream);
  if (!seat_) return;
  if (take_wait(*seat_)) {
    add_operation(/*is_wait=*/true);
    queue_mark();
  }
  add_operation(/*is_wait=*/false);
}

void Recording::add_operation(bool is_wait) {
  Lane& lane = trail_->lanes[seat_->lane];
  number_ = ++lane.latest;
  progress_.state = CallState::in_call;
  progress_.seat = seat_->index;
  progress_.is_wait = is_wait;
  progress_.overlaps = UINT32_MAX;
  Operation& operation = lane.ring[number_ % ring_size];
  operation.number.store(0, std::memory_order_relaxed);
  operation.subject.store(subject_, std::memory_order_release);
  operation.progress.store(progress_, std::memory_order_release);
  operation.thread.store(thread_tag(), std::memory_order_release);
  operation.number.store(number_, std::memory_order_release);
}

void Recording::set_progress() const {
  // Other threads may have gone round the ring while this call was blocked.
  Operation& operation = trail_->lanes[seat_->lane].ring[number_ % ring_size];
  if (operation.number.load(std::memory_order_relaxed) == number_)
    operation.progress.store(progress_, std::memory_order_release);
}

void Recording::queue_mark() {
  progress_.state = CallState::queued;
  set_progress();  // the mark's own call may be the first to learn of a fault
  const driver::Result result = calls.write_value.result(stream_, seat_->mark, static_cast<uint32_t>(number_), 0U);
  if (result != driver::success && !is_dead(result)) {
    progress_.state = CallState::refused;  // or it would look stuck for ever
    note_unrecorded();
  }
  progress_.overlaps = trail_->lanes[seat_->lane].latest - number_;
  set_progress();
}

driver::Result Recording::finish(const driver::Call& call, driver::Result result) {
  if (trail_ == nullptr) return result;
  if (result == driver::success) [[likely]] {
    if (seat_) queue_mark();
    if (!seat_ && !is_captured_) note_unrecorded();
  } else if (progress_.kind == Kind::kernel && driver::refuses_launch(result)) {
    shielded([&] {
      driver::tell(&driver::Listener::launch_refused, call, result,
                   read_work(*trail_, Kind::kernel, subject_, progress_.is_borrowed_stack));
    });
  } else {
    checked(call, result);
  }
  if (seat_ && result != driver::success) {
    progress_.state = CallState::refused;
    set_progress();
  }
  if (seat_) leave(*seat_);
  return result;
}

driver::Result checked(const driver::Call& call, driver::Result result) {
  if (result != driver::success && is_dead(result))
    shielded([&] { driver::tell(&driver::Listener::failed, call, result); });
  return result;
}

}  // namespace gpushim::trail
