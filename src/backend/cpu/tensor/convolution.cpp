#include "backend/cpu/tensor/convolution.h"

#include <cmath>
#include <utility>

#include "backend/cpu/tensor/steps.h"

namespace hexcast::cpu {
namespace {

Shape padded_shape(Shape image, const Window& window) {
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    image[axis + 1] +=
        std::max<int64_t>(window.pads[axis], 0) + std::max<int64_t>(window.overhang(axis, image[axis + 1]), 0);
  }
  return image;
}

// Wide pads and dilations could make the copy far larger than the job.
bool is_worth_padding(const Shape& image, const Window& window, const Shape& result) {
  const int64_t job = element_count(image) + element_count(result);
  int64_t room = std::min(kMaxElements, 16 * job + (1 << 16));
  for (const int64_t dim : padded_shape(image, window)) room /= dim;
  return room > 0;
}

bool is_finite(const Weight& weight) {
  std::vector<float> row(weight.values.columns());
  for (int64_t i = 0; i < weight.values.rows(); ++i) {
    weight.read_row(i, row.data());
    int wild = 0;
    for (const float value : row) wild |= static_cast<int>(!(std::abs(value) < kInfinity));
    if (wild != 0) return false;
  }
  return true;
}

// The second half of a ConvTranspose: each pixel of the result sums what the input's pixels send it through each tap.
struct Gathering {
  // Adds to `to` what reaches the pixel at `position`, from `axis` on.
  void add(const float* sent, const Shape& position, size_t axis, int64_t pixel, int64_t tap, float* to) const {
    if (axis == window.size.size()) {
      const float* from = sent + pixel * taps * outputs + tap * width;
      for (int64_t first = 0; first < outputs; first += width, from += taps * width) {
        for (int64_t i = 0; i < width; ++i) to[first + i] += from[i];
      }
      return;
    }
    for (int64_t i = 0; i < window.kernel[axis]; ++i) {
      const int64_t at = position[axis + 1] + window.pads[axis] - i * window.dilations[axis];
      if (at < 0 || at % window.strides[axis] != 0 || at / window.strides[axis] >= image[axis + 1]) continue;
      add(sent, position, axis + 1, pixel * image[axis + 1] + at / window.strides[axis], tap * window.kernel[axis] + i,
          to);
    }
  }

  Window window;
  Shape image;
  int64_t taps, outputs, width;  // the last is a group's
};

}  // namespace

DirectConvolution::DirectConvolution(const TensorKernels& kernels, const Shape& image, const Window& window,
                                     int64_t groups, int64_t outputs)
    : image_(image),
      padded_(padded_shape(image, window)),
      before_(image.size()),
      products_(Panels(kernels, element_count(window.kernel) * (image.back() / groups), outputs / groups),
                image.front() * element_count(window.size)) {
  const Shape strides = strides_of(padded_);
  Shape anchors{image.front()}, anchor_strides{strides.front()}, tap_strides;
  int64_t origin = 0;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    before_[axis + 1] = std::max<int64_t>(window.pads[axis], 0);
    origin += (before_[axis + 1] - window.pads[axis]) * strides[axis + 1];
    anchors.push_back(window.size[axis]);
    anchor_strides.push_back(window.strides[axis] * strides[axis + 1]);
    tap_strides.push_back(window.dilations[axis] * strides[axis + 1]);
  }
  Shape anchor(anchors.size());
  do {
    products_.row_offsets.push_back(static_cast<int32_t>(origin + offset_of(anchor, anchor_strides)));
  } while (advance(anchor, anchors));

  const int64_t depth = image.back() / groups;
  Shape taps = window.kernel, tap(taps.size());
  // Where a line of taps lies in one piece, it is read as one.
  const int64_t length = depth * (tap_strides.back() == depth ? std::exchange(taps.back(), 1) : 1);
  products_.stretches.clear();
  do {
    add_stretches(products_.stretches, offset_of(tap, tap_strides), length);
  } while (advance(tap, taps));

  products_.y_stride = outputs;
  for (int64_t group = 1; group < groups; ++group) {
    const int64_t column = group * panels().columns;
    products_.items.push_back({group * depth, group * panels().floats(), column, column});
  }
}

void DirectConvolution::pad(Program& program, const float* x, float* padded) const {
  const size_t last = image_.size() - 2;
  const int64_t channels = image_.back(), line = padded_[last] * channels;
  const int64_t before = before_[last] * channels, length = image_[last] * channels;
  program.split(element_count(padded_) / line, line, [&](int64_t first, int64_t end, int /*worker*/) {
    for (int64_t index = first; index < end; ++index) {
      bool inside = true;
      int64_t from = 0, stride = length, rest = index;
      for (size_t axis = last; axis-- > 0; rest /= padded_[axis], stride *= image_[axis]) {
        const int64_t at = rest % padded_[axis] - before_[axis];
        inside = inside && at >= 0 && at < image_[axis];
        from += at * stride;
      }
      float* to = padded + index * line;
      if (inside) to = std::copy_n(x + from, length, std::fill_n(to, before, 0.F));
      std::fill(to, padded + (index + 1) * line, 0.F);
    }
  });
}

void DirectConvolution::run(Program& program, const float* x, float* padded, const float* w, const float* bias,
                            const Finish& finish, float* y) const {
  if (padded_floats() > 0) pad(program, x, padded);
  products_.run(program, padded_floats() > 0 ? padded : x, w, bias, finish, y);
}

bool plan_conv(Planner& planner, const Node& node) {
  const ValueId filter = node.inputs[1];
  const Shape& image = planner.shape(node.inputs[0]);
  const Window window(node.attributes);
  const int64_t groups = node.integer("groups"), outputs = planner.shape(filter)[0];
  const bool constant = planner.value(filter).is_constant();
  if (constant && groups == image.back() && groups == outputs) return plan_depthwise(planner, node);
  if (!is_worth_padding(image, window, planner.shape(node.output))) return false;
  // A pad is left out of the sum, but a zero in its place would turn an infinite weight into NaN.
  const bool has_pads = padded_shape(image, window) != image;
  if (constant && has_pads && !is_finite(planner.value(filter).constant)) return false;
  const bool is_pointwise = element_count(window.kernel) == 1 && element_count(window.strides) == 1 &&
                            std::ranges::all_of(window.pads, [](int64_t pad) { return pad == 0; });
  if (constant && groups == 1 && is_pointwise && plan_integer_linear(planner, node)) return true;
  if (constant && groups == 1 && plan_winograd(planner, node)) return true;

  const DirectConvolution direct(planner.kernels(), image, window, groups, outputs);
  const Panels panels = direct.panels();
  const float* w = nullptr;
  Place fresh_w;
  if (constant) {
    w = planner.packed(filter, std::to_string(groups), groups * panels.floats(), [&](float* to) {
      panels.pack_all(planner.program(), planner.value(filter).constant, groups, to);
    });
  } else {
    fresh_w = planner.temporary(groups * panels.floats());
    planner.add([=, weight = planner.operand(filter)](Program& program) {
      panels.pack_all(program, program.weight(weight), groups, program.at(fresh_w));
    });
  }
  const Place x = planner.dense(node.inputs[0]), bias = planner.dense(node.inputs[2]);
  const Place padded = has_pads ? planner.temporary(direct.padded_floats()) : Place{};
  const Finish finish = planner.fuse_ending(node.output);
  planner.add([=, y = planner.result(finish.result)](Program& program) {
    direct.run(program, program.at(x), program.at(padded), constant ? w : program.at(fresh_w), program.at(bias), finish,
               program.at(y));
  });
  return true;
}

bool plan_conv_transpose(Planner& planner, const Node& node) {
  const ValueId filter = node.inputs[1];
  if (!planner.value(filter).is_constant()) return false;
  const Shape& image = planner.shape(node.inputs[0]);
  const Shape& shape = planner.shape(node.output);
  const Window window(node.attributes);
  const int64_t groups = node.integer("groups"), outputs = shape.back(), width = outputs / groups;
  const int64_t taps = element_count(window.kernel), depth = image.back() / groups;
  const int64_t senders = element_count(image) / image.back();
  if (senders > kMaxElements / (taps * outputs)) return false;

  // What each pixel sends is [group][tap][output].
  const Panels panels(planner.kernels(), depth, taps * width);
  const float* w =
      planner.packed(filter, "transposed " + to_string(Shape{groups, taps}), groups * panels.floats(), [&](float* to) {
        const Tensor plain(DType::F32, planner.shape(filter), planner.value(filter).constant.to_floats());
        const Tensor turned =
            strided_copy(plain, {groups, taps, width, depth}, {width * taps * depth, depth, taps * depth, 1});
        panels.pack_all(planner.program(), {turned}, groups, to);
      });
  Products products(panels, senders);
  products.x_stride = image.back();
  products.y_stride = taps * outputs;
  for (int64_t group = 1; group < groups; ++group) {
    products.items.push_back({group * depth, group * panels.floats(), 0, group * panels.columns});
  }
  const Place x = planner.dense(node.inputs[0]), bias = planner.dense(node.inputs[2]);
  const Place sent = planner.temporary(senders * taps * outputs);
  const Finish finish = planner.fuse_maps(node.output);
  const Gathering gathering{window, image, taps, outputs, width};
  planner.add([=, pixels = Shape(shape.begin(), shape.end() - 1), y = planner.result(finish.result)](Program& program) {
    products.run(program, program.at(x), w, nullptr, {}, program.at(sent));
    program.split(element_count(pixels), 4 * outputs, [&](int64_t first, int64_t end, int /*worker*/) {
      Shape position = strides_of(pixels);
      for (size_t axis = 0; axis < pixels.size(); ++axis) position[axis] = first / position[axis] % pixels[axis];
      for (int64_t pixel = first; pixel < end; ++pixel, advance(position, pixels)) {
        float* to = program.at(y) + pixel * outputs;
        bias.slot >= 0 ? std::copy_n(program.at(bias), outputs, to) : std::fill_n(to, outputs, 0.F);
        gathering.add(program.at(sent), position, 0, position[0], 0, to);
      }
      finish.map(program, program.at(y) + first * outputs, end - first, outputs, outputs);
    });
  });
  return true;
}

}  // namespace hexcast::cpu
