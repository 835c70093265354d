// What is known of each GPU. A fact is asked for when it is first needed, so a GPU that the job does not use is left
// alone. A question that failed is asked again the next time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/device.h"

namespace gpushim::driver {

// These never call the driver. They leave out a GPU whose architecture is not known.
std::optional<Device> known_device(int index);
std::vector<Device> known_devices();

// These call the driver for what is missing; see queries.h. Only name_device() talks to the GPU, and so can hang.
std::optional<Device> identify_device(std::optional<int> index);
std::vector<Device> identify_all_devices();
std::optional<Device> name_device(std::optional<int> index);

// Remembers a name that the host has asked the driver for.
void note_device_name(int index, std::string_view name);
// For a new driver, which may number the GPUs differently.
void forget_devices();

}  // namespace gpushim::driver
