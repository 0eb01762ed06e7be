#pragma once

#include "runtime/tensor/network.h"

// Networks whose graphs are in no bundle: a checkpoint's, or those of a compile. `threads` must outlive the result.
namespace hexcast {

std::unique_ptr<Network> network_on_cpu(std::vector<Graph> sizes, CpuPrecision precision, ThreadPool& threads);
std::unique_ptr<Network> network_on_simulator(std::vector<Graph> sizes, Target target, ThreadPool& threads);

}  // namespace hexcast
