#include "commands/scan/changing_files.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <mutex>
#include <utility>

namespace gpushim::scan {
namespace {

struct Reading;
thread_local Reading* current_reading = nullptr;

struct Reading {
  explicit Reading(Bytes bytes) : mapping(bytes), outer(std::exchange(current_reading, this)) {}
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
  ~Reading() { current_reading = outer; }

  Bytes mapping;
  Reading* outer;
  volatile sig_atomic_t lost_pages = 0;
};

std::mutex handler_mutex;
int handler_users = 0;
struct sigaction earlier_handler;

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  Reading* reading = current_reading;
  const Bytes mapping = reading != nullptr ? reading->mapping : Bytes();
  const bool is_fault = info->si_code > 0;  // rather than sent by kill()
  if (is_fault && address_of(info->si_addr) - address_of(mapping.data()) < mapping.size() &&
      mmap(const_cast<char*>(mapping.data()), mapping.size(), PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
           0) != MAP_FAILED) {
    reading->lost_pages = 1;
    return;
  }
  // Not ours: restore the earlier handler. A real fault recurs on return, and a sent signal must be raised again.
  sigaction(SIGBUS, &earlier_handler, nullptr);
  if (!is_fault) raise(SIGBUS);
}

}  // namespace

Stamp stamp_of(const std::string& path) {
  struct stat status {};
  stat(path.c_str(), &status);
  return {status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

BusErrorHandler::BusErrorHandler() {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  const std::lock_guard lock(handler_mutex);
  if (handler_users++ == 0) sigaction(SIGBUS, &action, &earlier_handler);
}

BusErrorHandler::~BusErrorHandler() {
  const std::lock_guard lock(handler_mutex);
  if (--handler_users == 0) sigaction(SIGBUS, &earlier_handler, nullptr);
}

bool read_mapped(Bytes mapping, const std::function<void()>& read) {
  Reading reading(mapping);
  read();
  return reading.lost_pages == 0;
}

}  // namespace gpushim::scan
