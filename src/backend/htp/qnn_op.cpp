#include "backend/htp/qnn_op.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace hexcast::htp {
namespace {

template <class Parameter>
const Parameter& parameter_named(const std::vector<Parameter>& parameters, std::string_view name) {
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  if (found == parameters.end()) throw internal_error("an NPU op lacks its " + std::string(name));
  return *found;
}

}  // namespace

const char* qnn_name(QnnOpType type) {
#define HEXCAST_NAME(name) #name,
  static constexpr std::array kNames{HEXCAST_QNN_OPS(HEXCAST_NAME)};
#undef HEXCAST_NAME
  return kNames.at(static_cast<size_t>(type));
}

uint32_t QnnOp::whole(std::string_view parameter) const { return parameter_named(scalars, parameter).bits; }
float QnnOp::real(std::string_view parameter) const { return std::bit_cast<float>(whole(parameter)); }
const std::vector<uint32_t>& QnnOp::list(std::string_view parameter) const {
  return parameter_named(lists, parameter).values;
}

namespace param {

QnnOp::Scalar whole(const char* name, int64_t value) { return {name, abi::Type::U32, static_cast<uint32_t>(value)}; }
QnnOp::Scalar real(const char* name, float value) { return {name, abi::Type::F32, std::bit_cast<uint32_t>(value)}; }
QnnOp::Scalar truth(const char* name, bool value) { return {name, abi::Type::Bool, value ? 1U : 0U}; }
QnnOp::List list(const char* name, const Shape& values) { return {name, {values.begin(), values.end()}}; }

QnnOp::List table(const char* name, const std::vector<Shape>& columns, abi::Type type) {
  QnnOp::List made{name, {}, {static_cast<uint32_t>(columns[0].size()), static_cast<uint32_t>(columns.size())}, type};
  for (size_t axis = 0; axis < columns[0].size(); ++axis) {
    for (const Shape& column : columns) made.values.push_back(static_cast<uint32_t>(column[axis]));
  }
  return made;
}

}  // namespace param

QnnOp pointwise_conv() {
  return {
      QnnOpType::Conv2d,
      {param::whole("group", 1)},
      {param::list("stride", {1, 1}), param::list("dilation", {1, 1}), param::table("pad_amount", {{0, 0}, {0, 0}})}};
}

}  // namespace hexcast::htp
