#pragma once

#include "graph/ops.h"

// The plain float version of each op, against which every faster one is tested.
namespace hexcast::reference {

using Inputs = std::span<const Weight* const>;

std::vector<float> embedding(Inputs in, const Attributes& attributes);
std::vector<float> rotary_angles(Inputs in, const Attributes& attributes);
std::vector<float> rms_norm(Inputs in, const Attributes& attributes);
std::vector<float> linear(Inputs in, const Attributes& attributes);
std::vector<float> add(Inputs in, const Attributes& attributes);
std::vector<float> self_attention(Inputs in, const Attributes& attributes);
std::vector<float> gated_mlp(Inputs in, const Attributes& attributes);

}  // namespace hexcast::reference
