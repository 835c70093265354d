#include "guards/guard.h"

namespace gpushim::guards {
namespace {

class MixedLibraries final : public Guard {};

constinit const MixedLibraries instance;

}  // namespace

const Guard& mixed_libraries() { return instance; }

}  // namespace gpushim::guards
