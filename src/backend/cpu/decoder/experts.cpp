#include "backend/cpu/decoder/experts.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>
#include <numeric>

namespace hexcast::cpu {

void Routing::route(const Node& node, std::span<float> logits, int64_t experts, const float* bias) {
  const int64_t chosen = node.integer("chosen"), rows = std::ssize(logits) / experts;
  const bool by_sigmoid = node.flag("sigmoid"), renormalizes = node.flag("renormalize");
  shares_.resize(experts);
  order_.resize(experts);
  for (std::vector<Share>& shares : shares_) {
    shares.clear();
    shares.reserve(rows);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const std::span own = logits.subspan(row * experts, experts);
    by_sigmoid ? sigmoid(own) : softmax(own);
    const auto rank = [&](int64_t expert) {
      const float score = own[expert] + (bias != nullptr ? bias[expert] : 0);
      return std::pair(std::isnan(score) ? 0 : -score, expert);
    };
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::partial_sort(order_, order_.begin() + chosen, {}, rank);
    float total = FLT_MIN;
    for (const int64_t expert : std::span(order_).first(chosen)) total += own[expert];
    for (const int64_t expert : std::span(order_).first(chosen))
      shares_[expert].push_back({row, renormalizes ? own[expert] / total : own[expert]});
  }
}

void run_experts(Pass& pass, Routing& routing, const Node& node, const float* x, float* y) {
  using namespace experts;
  const int64_t rows = pass.row_count(), width = pass.graph.width(node.output);
  const int64_t count = pass.graph.shape(node.inputs[Router])[0], inner_width = pass.graph.width(node.inputs[Down]);
  float* taken = pass.inner.reserve(rows * (width + 2 * inner_width + count));
  float* gate = taken + rows * width;
  float* up = gate + rows * inner_width;
  float* logits = up + rows * inner_width;
  pass.project(node, x, {{Router, logits}});
  pass.show(node, inner::kRouter, logits, count);
  routing.route(node, {logits, static_cast<size_t>(rows * count)}, count, pass.vector(node, ChoiceBias));

  std::fill_n(y, rows * width, 0.F);
  for (int64_t expert = 0; expert < count; ++expert) {
    const std::span<const Routing::Share> shares = routing.shares_of(expert);
    const int64_t own = std::ssize(shares), first = expert * inner_width;
    if (own == 0) continue;
    const auto gather = [&](int64_t row) { std::copy_n(x + shares[row].row * width, width, taken + row * width); };
    pass.projector.project(
        taken, own,
        {{node.inputs[Gate], gate, nullptr, first, inner_width}, {node.inputs[Up], up, nullptr, first, inner_width}},
        std::cref(gather));
    pass.show(node, inner::kGate, gate, inner_width, own);
    pass.show(node, inner::kUp, up, inner_width, own);
    const auto open_gate = [&](int64_t row) {
      for (float& value : std::span(up + row * inner_width, inner_width)) value *= shares[row].weight;
      pass.kernels.gate(gate + row * inner_width, up + row * inner_width, inner_width);
    };
    pass.projector.project(gate, own, {{node.inputs[Down], taken, nullptr, expert * width, width}},
                           std::cref(open_gate));
    pass.show(node, inner::kProduct, gate, inner_width, own);
    pass.show(node, inner::kExpert, taken, width, own);
    for_each_row(pass.threads, own, [&](int64_t row) {
      float* sum = y + shares[row].row * width;
      std::transform(sum, sum + width, taken + row * width, sum, std::plus());
    });
  }
}

}  // namespace hexcast::cpu
