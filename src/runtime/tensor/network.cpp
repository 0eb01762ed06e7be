#include "runtime/tensor/network.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/checks.h"
#include "runtime/tensor/guard.h"

namespace hexcast {

void check_finite_inputs(const Signature& signature, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_all_finite(inputs[i])) continue;
    const std::vector<float> values = inputs[i].to_floats();
    const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
    throw InvalidInput(fmt::format("the input {} is {} at element {}", signature.inputs.at(i).name,
                                   std::isnan(*bad) ? "NaN" : "infinite", bad - values.begin()),
                       "give finite numbers; a mask hides a score with a large negative one, such as -1e9");
  }
}

std::vector<Tensor> Network::run(size_t signature, const std::vector<Tensor>& inputs) {
  steady_.resize(std::max(steady_.size(), inputs.size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (steady_[i].is_same(inputs[i])) continue;
    if (!is_all_finite(inputs[i])) check_finite_inputs(signatures().at(signature), inputs);
    if (keeps_inputs) steady_[i] = inputs[i];
  }
  return compute(signature, inputs);
}

}  // namespace hexcast
