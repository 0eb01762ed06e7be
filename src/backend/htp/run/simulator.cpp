#include "backend/htp/run/simulator.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "backend/cpu/float_ops.h"
#include "backend/htp/lower/decoder/lower.h"
#include "base/error.h"

namespace hexcast::htp {
namespace {

using Floats = std::vector<float>;
using Strides = std::array<int64_t, 4>;

// A dimension of 1 gets a stride of 0, so that it stretches.
Strides strides_of(const Shape& shape) {
  Strides strides{};
  int64_t stride = 1;
  for (size_t axis = 4; axis-- > 0; stride *= shape[axis]) strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

// Where row `row` of a result of shape `shape` starts in a tensor with these strides.
int64_t row_start(const Shape& shape, const Strides& strides, int64_t row) {
  return row / shape[2] * strides[1] + row % shape[2] * strides[2];
}

float mean_square(std::span<const float> row) {
  return static_cast<float>(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) /
                            static_cast<double>(row.size()));
}

// For each decay, exp(-decay * k) in whole 2^-23ths, for every k up to the first that gives 0.
class Powers {
 public:
  const Floats& of(float decay) {
    Floats& table = tables_[decay];
    while (table.size() <= UINT16_MAX && (table.empty() || table.back() > 0))
      table.push_back(std::round(0x1p23F * std::exp(-decay * static_cast<float>(table.size()))));
    return table;
  }

 private:
  std::map<float, Floats> tables_;
};

// One call of one graph.
class Run {
 public:
  Run(const NpuGraph& graph, ThreadPool& threads, std::vector<Floats>& spare, Powers& powers)
      : graph_(graph),
        threads_(threads),
        spare_(spare),
        powers_(powers),
        values_(graph.tensors.size()),
        readers_(graph.tensors.size()) {
    for (const NpuOp& op : graph.ops) {
      for (const TensorId id : op.inputs) ++readers_[id];
    }
    for (const TensorId id : graph.outputs) ++readers_[id];
  }

  void execute(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs) {
    for (const NpuOp& op : graph_.ops) {
      for (const TensorId id : op.inputs) load(id, inputs);
      for (const TensorId id : op.outputs) allocate(id);
      compute(op);
      for (const TensorId id : op.inputs) {
        if (--readers_[id] == 0 && !values_[id].empty()) spare_.push_back(std::move(values_[id]));
      }
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      graph_.tensor(graph_.outputs[i]).encoding.encode(at(graph_.outputs[i]), outputs[i]);
    }
  }

 private:
  [[nodiscard]] const Shape& shape(TensorId id) const { return graph_.tensor(id).shape; }
  std::span<float> at(TensorId id) { return {values_[id].data(), static_cast<size_t>(element_count(shape(id)))}; }

  // Buffers are used again, the tightest first: fresh pages would cost more than the arithmetic.
  void allocate(TensorId id) {
    const auto size = static_cast<size_t>(element_count(shape(id)));
    const auto waste = [size](const Floats& buffer) { return buffer.size() - size; };  // wraps if it is too small
    const auto best = std::ranges::min_element(spare_, {}, waste);
    if (best == spare_.end() || best->size() < size) return values_[id].resize(size);
    values_[id] = std::move(*best);
    spare_.erase(best);
  }

  void load(TensorId id, std::span<std::byte* const> inputs) {
    const NpuTensor& tensor = graph_.tensor(id);
    if (!values_[id].empty()) return;
    if (tensor.kind == NpuTensor::Kind::Input) {
      allocate(id);
      tensor.encoding.decode(inputs[std::ranges::find(graph_.inputs, id) - graph_.inputs.begin()], at(id));
    } else if (tensor.kind == NpuTensor::Kind::Values) {
      allocate(id);
      std::ranges::copy(tensor.values, at(id).begin());
      round(at(id), tensor.encoding);
    }
  }

  static void round(std::span<float> values, const Encoding& encoding) {
    cpu::round_to_grid(values, encoding.scale, encoding.lowest(), encoding.highest());
  }

  // Calls body(index, row) on each row of the op's result, and then rounds that row.
  template <class Body>
  void each_row(const NpuOp& op, const Body& body) {
    constexpr int64_t kValuesPerTask = 8192;
    const NpuTensor& result = graph_.tensor(op.outputs[0]);
    const std::span<float> all = at(op.outputs[0]);
    const int64_t width = result.shape.back();
    const auto rows = static_cast<int64_t>(all.size()) / width;
    const int64_t step = std::max<int64_t>(1, kValuesPerTask / width);
    threads_.for_each((rows + step - 1) / step, [&](int64_t task, int /*worker*/) {
      for (int64_t index = task * step; index < std::min(rows, (task + 1) * step); ++index) {
        const std::span<float> row = all.subspan(index * width, width);
        body(index, row);
        round(row, result.encoding);
      }
    });
  }

  // The same, with each row starting as a copy of the first input's.
  template <class Body>
  void change_rows(const NpuOp& op, const Body& body) {
    const float* x = at(op.inputs[0]).data();
    each_row(op, [&](int64_t index, std::span<float> row) {
      std::copy_n(x + index * static_cast<int64_t>(row.size()), row.size(), row.begin());
      body(row);
    });
  }

  template <class Function>
  void change_values(const NpuOp& op, Function function) {
    change_rows(op, [&](std::span<float> row) { std::ranges::transform(row, row.begin(), function); });
  }

  template <class Combine>
  void combine(const NpuOp& op, Combine function) {
    const Shape& result = shape(op.outputs[0]);
    const Strides left = strides_of(shape(op.inputs[0]));
    const Strides right = strides_of(shape(op.inputs[1]));
    const float* first = at(op.inputs[0]).data();
    const float* second = at(op.inputs[1]).data();
    each_row(op, [&](int64_t index, std::span<float> row) {
      const float* a = first + row_start(result, left, index);
      const float* b = second + row_start(result, right, index);
      if (right[3] != 0) {
        std::transform(a, a + row.size(), b, row.begin(), function);
      } else {
        std::transform(a, a + row.size(), row.begin(), [&, same = *b](float value) { return function(value, same); });
      }
    });
  }

  void select(const NpuOp& op) {
    const Shape& result = shape(op.outputs[0]);
    std::array<Strides, 3> strides{};
    std::array<const float*, 3> data{};
    for (size_t i = 0; i < 3; ++i) {
      strides[i] = strides_of(shape(op.inputs[i]));
      data[i] = at(op.inputs[i]).data();
    }
    each_row(op, [&](int64_t index, std::span<float> row) {
      std::array<const float*, 3> in{};
      for (size_t i = 0; i < 3; ++i) in[i] = data[i] + row_start(result, strides[i], index);
      for (size_t c = 0; c < row.size(); ++c)
        row[c] = in[0][c] != 0 ? in[1][c * strides[1][3]] : in[2][c * strides[2][3]];
    });
  }

  void convolve(const NpuOp& op) {
    const std::span<const float> x = at(op.inputs[0]);
    const NpuTensor& filter = graph_.tensor(op.inputs[1]);
    const int64_t inputs = filter.shape[2];
    const int64_t outputs = filter.shape[3];
    Floats factors;
    for (const FilterRows& rows : filter.filter) {
      cpu::MatrixView part = cpu::rows_of(cpu::view_of(rows.weight), rows.first, rows.count);
      part.data = static_cast<const std::byte*>(part.data) + rows.first_column * bits_of(part.dtype) / 8;
      part.columns = inputs;
      cpu::multiply_transposed(threads_, x.data(), inputs, static_cast<int64_t>(x.size()) / inputs, part,
                               at(op.outputs[0]).data() + factors.size(), outputs);
      factors.insert(factors.end(), rows.count, rows.factor);
    }
    const Floats biases = op.inputs.size() > 2 ? graph_.tensor(op.inputs[2]).values : Floats(outputs);
    each_row(op, [&](int64_t /*index*/, std::span<float> row) {
      for (size_t c = 0; c < row.size(); ++c) row[c] = row[c] * factors[c] + biases[c];
    });
  }

  void convolve_depthwise(const NpuOp& op) {
    const Weight& filter = graph_.tensor(op.inputs[1]).filter.front().weight;
    const Floats taps = filter.to_floats();
    const int64_t count = filter.values.columns(), columns = shape(op.outputs[0])[2];
    each_row(op, [&](int64_t index, std::span<float> row) {
      const int64_t width = std::ssize(row);
      const float* x = at(op.inputs[0]).data() + (index + index / columns * (count - 1)) * width;
      for (int64_t c = 0; c < width; ++c) {
        row[c] = 0;
        for (int64_t tap = 0; tap < count; ++tap) row[c] += taps[c * count + tap] * x[tap * width + c];
      }
    });
  }

  // The second input is one matrix, [1, 1, k, n], or one for each of the first's. The heads that share it find it
  // already transposed. It is taken in whole steps, so that sums over cells are exact as the NPU's are, and no order of
  // cells changes them.
  void multiply(const NpuOp& op) {
    const int64_t count = shape(op.inputs[1])[1], depth = shape(op.inputs[1])[2], width = shape(op.inputs[1])[3];
    const float step = graph_.tensor(op.inputs[1]).encoding.scale;
    Transposed& b = transposed_[depth > width ? 1 : 0];
    if (b.of != op.inputs[1]) {
      b.of = op.inputs[1];
      b.values.resize(count * depth * width);
      for (int64_t n = 0; n < count * width; ++n) {
        const float* source = at(b.of).data() + n / width * depth * width + n % width;
        for (int64_t k = 0; k < depth; ++k) b.values[n * depth + k] = source[k * width] / step;
      }
      cpu::round_to_grid(b.values, 1, INT16_MIN, INT16_MAX);
    }
    const std::span<const float> a = at(op.inputs[0]);
    const int64_t rows = std::ssize(a) / depth / count;
    for (int64_t i = 0; i < count; ++i) {
      cpu::multiply_transposed(threads_, &a[i * rows * depth], depth, rows,
                               {&b.values[i * width * depth], DType::F32, width, depth, depth},
                               &at(op.outputs[0])[i * rows * width], width);
    }
    each_row(op, [step](int64_t /*index*/, std::span<float> row) {
      for (float& value : row) value *= step;
    });
  }

  // By a table of whole numbers, for the same reason.
  void softmax(const NpuOp& op) {
    const float step = graph_.tensor(op.inputs[0]).encoding.scale;
    const std::vector<float>& powers = powers_.of(step * op.real("beta"));
    const auto last = static_cast<float>(powers.size() - 1);
    change_rows(op, [&](std::span<float> row) {
      const float largest = cpu::largest(row);
      for (float& value : row) value = std::min((largest - value) / step + 0.5F, last);
      int64_t total = 0;
      for (float& value : row) total += static_cast<int32_t>(value = powers[static_cast<int32_t>(value)]);
      for (const float inverse = 1 / static_cast<float>(total); float& value : row) value *= inverse;
    });
  }

  void normalize(const NpuOp& op) {
    const float* gains = op.inputs.size() > 1 ? at(op.inputs[1]).data() : nullptr;
    const float epsilon = op.type == QnnOpType::L2Norm ? 0 : op.real("epsilon");
    change_rows(op, [&](std::span<float> row) {
      const auto width = static_cast<float>(row.size());
      if (op.type == QnnOpType::LayerNorm) {
        const float mean = std::reduce(row.begin(), row.end()) / width;
        for (float& value : row) value -= mean;
      }
      const float square = op.type == QnnOpType::L2Norm ? mean_square(row) * width : mean_square(row) + epsilon;
      const float factor = square > 0 ? 1 / std::sqrt(square) : 0;
      for (size_t c = 0; c < row.size(); ++c) row[c] *= gains != nullptr ? factor * gains[c] : factor;
    });
  }

  void transpose(const NpuOp& op) {
    const Strides source = strides_of(shape(op.inputs[0]));
    Strides strides{};
    for (size_t axis = 0; axis < 4; ++axis) strides[axis] = source[op.list("perm")[axis]];
    const float* x = at(op.inputs[0]).data();
    each_row(op, [&](int64_t index, std::span<float> row) {
      const float* first = x + row_start(shape(op.outputs[0]), strides, index);
      for (size_t c = 0; c < row.size(); ++c) row[c] = first[c * strides[3]];
    });
  }

  // Concat and Split are the same walk, with the copy going either way.
  void join_or_split(const NpuOp& op) {
    const bool joining = op.type == QnnOpType::Concat;
    const TensorId whole = joining ? op.outputs[0] : op.inputs[0];
    const int64_t blocks = element_count(Shape(shape(whole).begin(), shape(whole).begin() + op.whole("axis")));
    const auto stride = static_cast<int64_t>(at(whole).size()) / blocks;
    float* place = at(whole).data();
    for (const TensorId id : joining ? op.inputs : op.outputs) {
      const auto size = static_cast<int64_t>(at(id).size()) / blocks;
      float* part = at(id).data();
      for (int64_t block = 0; block < blocks; ++block, part += size) {
        joining ? std::copy_n(part, size, place + block * stride) : std::copy_n(place + block * stride, size, part);
      }
      place += size;
    }
  }

  void compute(const NpuOp& op) {
    switch (op.type) {
      case QnnOpType::Conv2d:
        return convolve(op);
      case QnnOpType::MatMul:
        return multiply(op);
      case QnnOpType::RmsNorm:
      case QnnOpType::LayerNorm:
      case QnnOpType::L2Norm:
        return normalize(op);
      case QnnOpType::ReduceMin:
        return each_row(op, [&, width = shape(op.inputs[0]).back()](int64_t index, std::span<float> row) {
          row[0] = std::ranges::min(at(op.inputs[0]).subspan(index * width, width));
        });
      case QnnOpType::ElementWiseAdd:
        return combine(op, std::plus());
      case QnnOpType::ElementWiseMultiply:
        return combine(op, std::multiplies());
      case QnnOpType::ElementWiseEqual:
        return combine(op, [](float a, float b) { return a == b ? 1.0F : 0.0F; });
      case QnnOpType::ElementWiseSelect:
        return select(op);
      case QnnOpType::ElementWiseRsqrt:
        return change_values(op, [](float x) { return 1 / std::sqrt(std::max(x, FLT_MIN)); });
      case QnnOpType::ElementWiseExp:
        return change_values(op, [](float x) { return std::exp(x); });
      case QnnOpType::Relu:
        return change_values(op, [](float x) { return std::max(x, 0.F); });
      case QnnOpType::ElementWiseNeuron:
        return change_values(op, [](float x) { return std::log1p(std::exp(x)); });
      case QnnOpType::ElementWiseSubtract:
        return combine(op, std::minus());
      case QnnOpType::ElementWiseDivide:
        return combine(op, [](float a, float b) { return a / std::max(b, FLT_MIN); });
      case QnnOpType::ElementWiseLess:
        return combine(op, [](float a, float b) { return a < b ? 1.0F : 0.0F; });
      case QnnOpType::TopK:
        return each_row(op, [&, width = shape(op.inputs[0]).back()](int64_t index, std::span<float> row) {
          std::ranges::partial_sort_copy(at(op.inputs[0]).subspan(index * width, width), row, std::greater());
        });
      case QnnOpType::DepthWiseConv2d:
        return convolve_depthwise(op);
      case QnnOpType::Sigmoid:
        return change_rows(op, cpu::sigmoid);
      case QnnOpType::Gelu:
        return change_rows(op, [](std::span<float> row) { cpu::activate(Activation::TanhGelu, row); });
      case QnnOpType::Softmax:
        return softmax(op);
      case QnnOpType::Convert:
        return change_rows(op, [](std::span<float> /*row*/) {});
      case QnnOpType::Reshape:
        return static_cast<void>(std::ranges::copy(at(op.inputs[0]), at(op.outputs[0]).begin()));
      case QnnOpType::Transpose:
        return transpose(op);
      case QnnOpType::Concat:
      case QnnOpType::Split:
        return join_or_split(op);
      default:
        throw internal_error("the simulator cannot run " + op.name);
    }
  }

  struct Transposed {
    TensorId of = -1;
    Floats values;
  };

  const NpuGraph& graph_;
  ThreadPool& threads_;
  std::vector<Floats>& spare_;
  Powers& powers_;
  std::vector<Floats> values_;
  std::vector<int> readers_;
  std::array<Transposed, 2> transposed_;  // the keys and the values
};

class Simulator : public Executor {
 public:
  Simulator(const Graph& graph, const Soc& soc, ThreadPool& threads) : graph_(graph), soc_(soc), threads_(threads) {}

  void execute(const CompiledGraph& graph, std::span<std::byte* const> inputs,
               std::span<std::byte* const> outputs) override {
    auto found = lowered_.find(graph.name);
    if (found == lowered_.end()) found = lowered_.emplace(graph.name, lower(graph_, soc_, graph)).first;
    Run(found->second, threads_, spare_, powers_).execute(inputs, outputs);
  }

 private:
  const Graph& graph_;
  const Soc& soc_;
  ThreadPool& threads_;
  std::map<std::string, NpuGraph> lowered_;
  std::vector<Floats> spare_;
  Powers powers_;
};

}  // namespace

std::unique_ptr<Executor> make_simulator(const Graph& graph, const Soc& soc, ThreadPool& threads) {
  return std::make_unique<Simulator>(graph, soc, threads);
}

}  // namespace hexcast::htp
