#include "backend/htp/run/npu_adapters.h"

#include <algorithm>

#include "backend/htp/npu_graph.h"
#include "base/error.h"

namespace hexcast::htp {

bool NpuAdapters::carries_factor(const Port& port) {
  return port.role == role::kAdapterA || port.role == role::kAdapterB;
}

std::byte* NpuAdapters::buffer(const Port& port, int32_t adapter) {
  Buffer& kept = buffers_[adapter][port.name];
  if (kept) return kept.get();
  const auto adapted = std::ranges::find_if(adapters_.factors, [&](const auto& each) {
    return port.name == port.role + "." + graph_.value(each.first).name;
  });
  const int64_t inputs = port.shape.at(2), outputs = port.shape.at(3);
  if (adapted == adapters_.factors.end())
    throw Error("the bundle has no adapter for " + port.name, "compile the model again");
  const LowRank& factors = adapted->second.at(adapter);
  std::vector<float> across(inputs * outputs);
  if (const ValueId id = port.role == role::kAdapterA ? factors.a : factors.b; id != kAbsent) {
    const std::vector<float> values = graph_.value(id).constant.to_floats();
    for (int64_t i = 0; i < std::ssize(values); ++i)
      across.at(i % graph_.width(id) * outputs + i / graph_.width(id)) = values[i];
  }
  kept = executor_.allocate(bytes_of(port));
  Encoding::of(port).encode(across, kept.get());
  return kept.get();
}

}  // namespace hexcast::htp
