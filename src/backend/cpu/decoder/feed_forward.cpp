#include "backend/cpu/decoder/feed_forward.h"

#include <algorithm>
#include <functional>

namespace hexcast::cpu {
namespace {

// Leaves activation(gate) * up in `gate`, and projects that.
void project_gated(Pass& pass, const Node& node, Activation activation, float* gate, const float* up, float* y) {
  const size_t writer = block_of(node).writer.weight;
  const int64_t width = pass.graph.width(node.inputs[writer]);
  pass.show(node, inner::kGate, gate, width);
  pass.show(node, inner::kUp, up, width);
  const auto open_gate = [&](int64_t row) {
    const std::span values(gate + row * width, static_cast<size_t>(width));
    if (activation == Activation::Silu) return pass.kernels.gate(values.data(), up + row * width, width);
    activate(activation, values);
    std::transform(values.begin(), values.end(), up + row * width, values.begin(), std::multiplies());
  };
  pass.project(node, gate, {{writer, y}}, std::cref(open_gate));
  pass.show(node, inner::kProduct, gate, width);
}

}  // namespace

void run_gated_mlp(Pass& pass, const Node& node, const float* x, float* y) {
  const int64_t size = pass.row_count() * pass.graph.width(node.inputs[mlp::Down]);
  float* gate = pass.inner.reserve(2 * size);
  pass.project(node, x, {{mlp::Gate, gate}, {mlp::Up, gate + size}});
  project_gated(pass, node, activation_of(node.attributes), gate, gate + size, y);
}

void run_per_layer_input(Pass& pass, const Node& node, const float* x, const float* embedded, const float* rows,
                         float* y) {
  using namespace per_layer;
  const int64_t count = pass.row_count(), width = pass.graph.width(node.inputs[Out]);
  float* gate = pass.inner.reserve(2 * count * width);
  float* up = gate + count * width;
  pass.project(node, x, {{Gate, gate}});
  pass.project(node, embedded, {{per_layer::Projection, up}});
  pass.show(node, inner::kProjected, up, width);
  const float epsilon = node.number("epsilon");
  for (float* own = up; own < up + count * width; own += width)
    pass.kernels.rms_norm(own, pass.vector(node, Gain), epsilon, width, own);
  pass.show(node, inner::kNormed, up, width);
  const int64_t first = node.integer("first"), stride = pass.graph.width(node.inputs[Rows]);
  for (int64_t row = 0; row < count; ++row)
    std::transform(up + row * width, up + (row + 1) * width, rows + row * stride + first, up + row * width,
                   std::plus());
  project_gated(pass, node, Activation::TanhGelu, gate, up, y);
}

}  // namespace hexcast::cpu
