#include "backend/cpu/decoder/pass.h"

#include <algorithm>
#include <functional>

namespace hexcast::cpu {

Pass::Pass(const Graph& model, ThreadPool& pool, const Options& options)
    : graph(model),
      threads(pool),
      kernels(options.kernels != nullptr ? *options.kernels : *best_kernels().kernels),
      projector(model, pool, kernels, options.arithmetic, options.resident_bytes),
      observer_(options.observer),
      adapters_(model),
      vectors_(model.values().size()) {
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.inputs) {
      if (id == kAbsent || !graph.value(id).is_constant() || graph.shape(id).size() != 1) continue;
      vectors_[id] = graph.value(id).constant.to_floats();
      graph.value(id).constant.values.release_pages();
    }
  }
}

void Pass::show(const Node& node, std::string_view name, const float* values, int64_t columns, int64_t count) const {
  if (observer_ == nullptr) return;
  observer_->see(static_cast<size_t>(&node - graph.nodes().data()), name,
                 {values, static_cast<size_t>((count < 0 ? row_count() : count) * columns)}, columns);
}

void Pass::project(const Node& node, const float* x, std::initializer_list<Product> products,
                   const Projector::RowMaker& make_row) {
  targets_.clear();
  for (const Product& product : products) {
    if (node.inputs[product.weight] != kAbsent)
      targets_.push_back({node.inputs[product.weight], product.y, vector(node, product.bias)});
  }
  projector.project(x, row_count(), std::span(targets_), make_row);
  for (const Product& product : products) add_adapters(node, x, product);
}

void Pass::add_adapters(const Node& node, const float* x, const Product& product) {
  const auto found = adapters_.factors.find(node.inputs[product.weight]);
  if (found == adapters_.factors.end()) return;
  const int64_t outputs = graph.shape(found->first)[0], columns = graph.width(found->first);
  for (int64_t first = 0, end = 0; first < row_count(); first = end) {
    while (end < row_count() && rows[end].adapter == rows[first].adapter) ++end;
    const auto [a, b] = found->second.at(rows[first].adapter);
    if (a == kAbsent) continue;
    const int64_t count = end - first, rank = graph.width(b);
    float* change = low_rank_.reserve(count * (outputs + rank));
    float* narrow = change + count * outputs;
    projector.project(x + first * columns, count, {{a, narrow}});
    if (is_observed()) show(node, Adapters::inner_name(product.weight), narrow, 1, count * rank);
    projector.project(narrow, count, {{b, change}});
    float* y = product.y + first * outputs;
    std::transform(y, y + count * outputs, change, y, std::plus());
  }
}

}  // namespace hexcast::cpu
