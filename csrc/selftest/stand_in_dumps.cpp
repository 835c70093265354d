// The stand-in driver's core dumps. Their content is that of the file named by STAND_IN_DUMP.

#include "selftest/stand_in_dumps.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "base/environment.h"
#include "base/files.h"
#include "base/text.h"
#include "model/driver_abi.h"

using namespace gpushim;
using driver::Result;
using driver::abi::DumpSetting;

namespace {

constexpr Result unknown_setting = 1;
constexpr Result illegal_address = 700;

std::array<std::array<char, 1024>, 8> dump_settings;
std::atomic<bool> has_armed_context{false};
std::atomic<bool> has_made_pipe{false};

char* dump_setting(DumpSetting name) { return dump_settings.at(static_cast<size_t>(name)).data(); }

void* dump_and_abort(void* /*unused*/) {
  const sys::MappedFile content{std::string(environment("STAND_IN_DUMP"))};
  sys::write_all(open(dump_setting(DumpSetting::file_path), O_WRONLY | O_CREAT | O_TRUNC, 0600), content.bytes());
  std::abort();
}

void* await_request(void* descriptor) {
  const auto pipe = static_cast<int>(address_of(descriptor));
  for (pollfd wanted{pipe, POLLIN, 0}; poll(&wanted, 1, -1) <= 0;) continue;
  char byte = 0;
  return read(pipe, &byte, 1) == 1 ? dump_and_abort(nullptr) : nullptr;
}

}  // namespace

bool stand_in::arm_new_context() {
  has_armed_context = *dump_setting(DumpSetting::on_fault) != 0;
  if (*dump_setting(DumpSetting::on_request) == 0) return true;
  const char* path = dump_setting(DumpSetting::pipe_path);
  if (!has_made_pipe.exchange(true) && mkfifo(path, 0666) != 0) return false;
  const int pipe = open(path, O_RDONLY | O_NONBLOCK);
  pthread_t thread{};
  return pipe >= 0 && pthread_create(&thread, nullptr, await_request, pointer_to<void>(pipe)) == 0;
}

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter)
#pragma GCC visibility push(default)
extern "C" {

Result cuCoredumpSetAttributeGlobal(DumpSetting name, void* value, size_t* size) {
  std::string_view version = environment("STAND_IN_VERSION");
  if (name == DumpSetting::flags && take_number(version).value_or(13000) < 12060) return unknown_setting;
  std::memcpy(dump_setting(name), value, *size);
  return driver::success;
}

Result cuCoredumpGetAttributeGlobal(DumpSetting name, void* value, size_t* size) {
  std::memcpy(value, dump_setting(name), *size);
  return driver::success;
}

// Not part of CUDA: a kernel faults. The caller waits while the driver's own thread dumps and aborts, if it is armed.
Result stand_in_fault() {
  pthread_t thread{};
  if (has_armed_context && pthread_create(&thread, nullptr, dump_and_abort, nullptr) == 0)
    pthread_join(thread, nullptr);
  return illegal_address;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
