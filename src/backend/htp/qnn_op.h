#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "backend/htp/qnn/qnn_abi.h"
#include "graph/tensor.h"

// The one language in which every lowering writes, and which QNN's compiler and the simulator read.
namespace hexcast::htp {

// One list gives the enumerators and QNN's names for them.
// clang-format off
#define HEXCAST_QNN_OPS(X) \
  X(Argmax) X(Argmin) X(Cast) X(Concat) X(Conv2d) X(Convert) X(CumulativeSum) X(DepthWiseConv2d) X(Dequantize)        \
  X(ElementWiseAbs) X(ElementWiseAdd) X(ElementWiseAnd) X(ElementWiseAsin) X(ElementWiseAtan) X(ElementWiseCeil)      \
  X(ElementWiseCos) X(ElementWiseDivide) X(ElementWiseEqual) X(ElementWiseExp) X(ElementWiseFloor)                    \
  X(ElementWiseLess) X(ElementWiseLessEqual) X(ElementWiseLog) X(ElementWiseMaximum) X(ElementWiseMinimum)            \
  X(ElementWiseMultiply) X(ElementWiseNeg) X(ElementWiseNeuron) X(ElementWiseNot) X(ElementWiseNotEqual)              \
  X(ElementWiseOr) X(ElementWisePower) X(ElementWiseRound) X(ElementWiseRsqrt) X(ElementWiseSelect)                   \
  X(ElementWiseSign) X(ElementWiseSin) X(ElementWiseSquareRoot) X(ElementWiseSubtract) X(ElementWiseXor) X(Elu)       \
  X(FullyConnected) X(Gather) X(GatherElements) X(GatherNd) X(Gelu) X(GridSample) X(GroupNorm) X(HardSwish)           \
  X(InstanceNorm) X(L2Norm) X(LayerNorm) X(LogSoftmax) X(MatMul) X(Pad) X(PoolAvg2d) X(PoolMax2d) X(Prelu)            \
  X(Quantize) X(ReduceMax) X(ReduceMean) X(ReduceMin) X(ReduceSum) X(Relu) X(ReluMinMax) X(Reshape)                   \
  X(ResizeBilinear) X(ResizeNearestNeighbor) X(RmsNorm) X(RoiAlign) X(ScatterElements) X(ScatterNd) X(Sigmoid)        \
  X(Softmax) X(Split) X(StridedSlice) X(Tanh) X(Tile) X(TopK) X(Transpose) X(TransposeConv2d)
// clang-format on

#define HEXCAST_ENUMERATOR(name) name,
enum class QnnOpType : uint8_t { HEXCAST_QNN_OPS(HEXCAST_ENUMERATOR) };
#undef HEXCAST_ENUMERATOR

const char* qnn_name(QnnOpType type);

// An op and its parameters, under QNN's names.
struct QnnOp {
  struct Scalar {
    const char* name;
    abi::Type type;
    uint32_t bits;
  };
  struct List {
    const char* name;
    std::vector<uint32_t> values;
    std::vector<uint32_t> dims = {static_cast<uint32_t>(values.size())};
    abi::Type type = abi::Type::U32;
  };

  QnnOpType type{};
  std::vector<Scalar> scalars;
  std::vector<List> lists;

  // The op must have that parameter.
  [[nodiscard]] uint32_t whole(std::string_view parameter) const;
  [[nodiscard]] float real(std::string_view parameter) const;
  [[nodiscard]] const std::vector<uint32_t>& list(std::string_view parameter) const;
};

namespace param {
QnnOp::Scalar whole(const char* name, int64_t value);
QnnOp::Scalar real(const char* name, float value);
QnnOp::Scalar truth(const char* name, bool value);
QnnOp::List list(const char* name, const Shape& values);
// A row for each axis.
QnnOp::List table(const char* name, const std::vector<Shape>& columns, abi::Type type = abi::Type::U32);
}  // namespace param

// A 1x1 convolution, which is the NPU's quickest product with a constant matrix.
QnnOp pointwise_conv();

}  // namespace hexcast::htp
