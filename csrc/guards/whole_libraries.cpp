#include "guards/guard.h"

namespace gpushim::guards {
namespace {

class WholeLibraries final : public Guard {};

constinit const WholeLibraries instance;

}  // namespace

const Guard& whole_libraries() { return instance; }

}  // namespace gpushim::guards
