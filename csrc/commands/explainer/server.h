#pragma once

namespace gpushim::commands {

// Answers the job that has started this process. model/facts.h describes the exchange.
void serve_job();

}  // namespace gpushim::commands
