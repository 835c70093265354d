#include "preload/locate/requests.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>
#include <utility>

#include "base/shared.h"
#include "model/dump_channel.h"
#include "preload/driver/dumps.h"

namespace gpushim::guards {
namespace {

// The driver never closes a context's FIFO.
constexpr int max_request_pipes = 16;

struct RequestPipe {
  std::string path;
  std::set<pthread_t> creating;
  int offers = 0;
  bool is_offered = false;
  bool has_been_made = false;
};

// It is held across the driver's setters, which only store a value.
constinit Shared<RequestPipe> request_pipe;

// The driver makes the first FIFO itself, and takes no other path afterwards.
bool prepare_pipe(RequestPipe& pipe) {
  if (!pipe.path.empty()) return !pipe.has_been_made || mkfifo(pipe.path.c_str(), S_IRUSR | S_IWUSR) == 0;
  pipe.path = sys::choose_request_pipe();
  return !pipe.path.empty() && driver::set_request_pipe(pipe.path);
}

}  // namespace

void offer_request_pipe() {
  const auto pipe = request_pipe.lock();
  pipe->creating.insert(pthread_self());
  if (pipe->is_offered || pipe->offers >= max_request_pipes) return;
  pipe->is_offered = prepare_pipe(*pipe);
  pipe->offers = pipe->is_offered ? pipe->offers + 1 : max_request_pipes;
  if (pipe->is_offered) driver::take_dump_requests(true);
}

void withdraw_request_pipe(driver::Result result) {
  const auto pipe = request_pipe.lock();
  if (pipe->creating.erase(pthread_self()) == 0) return;
  if (result == driver::operating_system) pipe->offers = max_request_pipes;
  if (!pipe->creating.empty() || !std::exchange(pipe->is_offered, false)) return;
  driver::take_dump_requests(false);
  if (unlink(pipe->path.c_str()) == 0) pipe->has_been_made = true;
}

}  // namespace gpushim::guards
