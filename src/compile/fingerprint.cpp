#include "compile/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

namespace hexcast {
namespace {

class RunningHash {
 public:
  template <class Items>
  void add(const Items& items) {
    const std::span bytes = std::as_bytes(std::span(items));
    hash_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash_);
  }
  [[nodiscard]] std::string text() const { return fmt::format("{:016x}", hash_); }

 private:
  uint64_t hash_ = 0;
};

}  // namespace

std::string fingerprint(std::span<const Graph> graphs, std::string_view settings, Reporter& reporter) {
  RunningHash hash;
  hash.add(settings);
  for (const Graph& graph : graphs) {
    for (const Node& node : graph.nodes())
      hash.add(fmt::format("{} {} {} {}", info_of(node.op).name, node.name, node.inputs, to_string(node.attributes)));
    for (const auto& [name, id] : graph.outputs()) hash.add(fmt::format("{} {}", name, id));
    for (const Value& value : graph.values()) {
      reporter.stop_if_asked();
      const Tensor& tensor = value.constant.values;
      const Range range = value.range.value_or(Range());
      hash.add(fmt::format("{} {} {} {} {} {}", value.name, value.shape, name_of(value.dtype), name_of(tensor.dtype()),
                           range.low, range.high));
      hash.add(tensor.bytes());
      hash.add(value.constant.scales.bytes());
      std::vector<float> row(tensor.is_derived() ? tensor.columns() : 0);
      for (int64_t r = 0; tensor.is_derived() && r < tensor.rows(); ++r) {
        tensor.read_row(r, row.data());
        hash.add(row);
      }
      tensor.release_pages();
    }
  }
  return hash.text();
}

std::string fingerprint(const htp::NpuGraph& graph, std::string_view settings) {
  RunningHash hash;
  hash.add(settings);
  hash.add(std::to_string(graph.schedule));
  for (const htp::NpuOp& op : graph.ops) {
    hash.add(fmt::format("{} {} {}", qnn_name(op.type), op.inputs, op.outputs));
    for (const auto& scalar : op.scalars) hash.add(fmt::format("{} {}", scalar.name, scalar.bits));
    for (const auto& list : op.lists) hash.add(fmt::format("{} {}", list.name, list.values));
  }
  for (const htp::NpuTensor& tensor : graph.tensors) {
    const htp::Encoding& held = tensor.encoding;
    hash.add(fmt::format("{} {} {} {} {} {}", fmt::underlying(tensor.kind), tensor.shape, fmt::underlying(held.kind),
                         held.bits, held.scale, held.offset));
    hash.add(tensor.values);
    hash.add(tensor.data.bytes());
    for (const htp::FilterRows& rows : tensor.filter) {
      hash.add(fmt::format("{} {} {} {} {}", rows.first_column, name_of(rows.weight.values.dtype()), rows.first,
                           rows.count, rows.factor));
      hash.add(rows.weight.scales.bytes());
    }
  }
  return hash.text();
}

}  // namespace hexcast
