// Which major release of CUDA a file or a wheel is for. cuDNN, NCCL, cuSPARSE and cuRAND keep their sonames from one
// to the next, so a name alone does not tell.
#pragma once

#include "model/disk.h"

namespace gpushim::rules {

// "12" for nixl-cu12, cupy-cuda12x or a version such as 2.5.1+cu124. Empty if the wheel does not tell.
std::string cuda_major_of(const Wheel& wheel);

// By the names of the file and of those that it links, or else by its package or toolkit. Empty if nothing tells.
Paths cuda_majors_of(const Disk& disk, const std::string& file);

// By their names alone.
Paths cuda_majors_among(const Paths& files);

}  // namespace gpushim::rules
