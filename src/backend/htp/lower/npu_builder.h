#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backend/htp/npu_graph.h"

namespace hexcast::htp {

inline constexpr int64_t kHighestRank = 5;

// Appends ops to an NpuGraph. Every lowering writes through it.
class NpuBuilder {
 public:
  static constexpr uint32_t kLastAxis = 3;

  // Ops from here on are named after `scope`, so that QNN's errors point to the node that they came from.
  void enter(std::string_view scope);

  [[nodiscard]] const std::vector<NpuTensor>& tensors() const { return graph_.tensors; }
  [[nodiscard]] Shape shape(TensorId id) const { return graph_.tensor(id).shape; }
  [[nodiscard]] Encoding encoding(TensorId id) const { return graph_.tensor(id).encoding; }

  TensorId add_tensor(NpuTensor tensor);
  TensorId emit(QnnOp op, std::vector<TensorId> inputs, const Shape& shape, Encoding result);
  // Gives the last op a further result, before its result `beside`.
  void add_result(TensorId beside, const Shape& shape, Encoding encoding);

  // `port` gives the name and role; the rest is filled in.
  TensorId input(const Port& port, Shape shape, Encoding encoding);
  void declare_input(TensorId id, const Port& port);
  void output(TensorId id, const Port& port);

  // From here to `apply`, and in `transpose` to `split_off_last`, tensors have rank 4.
  TensorId constant(Shape shape, std::vector<float> values, Encoding encoding);
  TensorId scalar(float value, Encoding encoding);
  // A constant with a value for each channel.
  TensorId channels(std::vector<float> values);

  TensorId conv(TensorId x, Filter filter, std::vector<float> bias, Encoding result);
  // Along axis 2, without padding. `taps` is [channels, taps].
  TensorId depthwise(TensorId x, const Weight& taps, Encoding result);
  // Says that x, which only convolutions read, lacks a factor. They make it up in their scales, for nothing.
  void owe(TensorId x, float factor) { owed_[x] = factor; }
  TensorId matmul(TensorId a, TensorId b, Encoding result);
  TensorId norm(QnnOpType type, TensorId x, std::vector<float> gains, float epsilon, Encoding result);
  TensorId softmax(TensorId x, float factor);
  TensorId reduce_min(TensorId x);
  // The `count` greatest values of each row.
  TensorId greatest(TensorId x, int64_t count);
  // An op whose result has the shape of its inputs, with dimensions of 1 stretched.
  TensorId apply(QnnOpType type, std::vector<TensorId> inputs, Encoding result);

  // Each of these gives back its input where there is nothing to do.
  TensorId convert(TensorId x, Encoding result);
  TensorId reshape(TensorId x, const Shape& y);
  TensorId transpose(TensorId x, const Shape& order);
  TensorId concat(std::vector<TensorId> parts, uint32_t axis);
  std::vector<TensorId> split(TensorId x, int64_t parts, uint32_t axis);
  // All but the last `count` of an axis that has more, and those.
  std::pair<TensorId, TensorId> split_off_last(TensorId x, uint32_t axis, int64_t count = 1);

  // Its description is `wanted` with the ports filled in.
  NpuGraph finish(CompiledGraph wanted = {}) &&;

 private:
  Port describe(TensorId id, const Port& port);
  std::vector<TensorId> split_at(TensorId x, const Shape& points, uint32_t axis);

  NpuGraph graph_;
  std::string scope_;
  std::map<TensorId, float> owed_;
  std::multimap<TensorId, TensorId> conversions_;
};

}  // namespace hexcast::htp
