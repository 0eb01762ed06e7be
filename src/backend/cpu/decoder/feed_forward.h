#pragma once

#include "backend/cpu/decoder/pass.h"

// The blocks that keep nothing of a token.
namespace hexcast::cpu {

void run_gated_mlp(Pass& pass, const Node& node, const float* x, float* y);
void run_per_layer_input(Pass& pass, const Node& node, const float* x, const float* embedded, const float* rows,
                         float* y);

}  // namespace hexcast::cpu
