#include "backend/cpu/tensor/products.h"

#include "backend/cpu/tensor/copies.h"
#include "backend/cpu/tensor/steps.h"
#include "graph/indexing.h"

namespace hexcast::cpu {

void Panels::pack(int64_t index, const float* from, int64_t depth_stride, int64_t column_stride, float* to) const {
  const int64_t filled = columns_in(index), stride = width(index);
  if (filled < stride) std::fill_n(to, depth * stride, 0);
  copy_matrix(from, depth_stride, column_stride, depth, filled, to, stride);
}

void Panels::pack(int64_t index, const Weight& weight, int64_t first_row, float* rows, float* to) const {
  for (int64_t i = 0; i < columns_in(index); ++i) weight.read_row(first_row + index * panel + i, rows + i * depth);
  pack(index, rows, 1, depth, to);
}

void Panels::pack_all(Program& program, const Weight& weight, int64_t matrices, float* to) const {
  program.split(matrices * count(), depth * width(0), [&](int64_t first, int64_t end, int worker) {
    float* rows = program.scratch(worker, depth * width(0));
    for (int64_t task = first; task < end; ++task) {
      const int64_t matrix = task / count(), index = task % count();
      pack(index, weight, matrix * columns, rows, to + matrix * floats() + start(index));
    }
  });
}

void add_stretches(std::vector<Stretch>& stretches, int64_t offset, int64_t depth) {
  const int64_t each = blocks_in(depth, blocks_in(depth, kBlockDepth));
  for (int64_t done = 0; done < depth; done += each) stretches.push_back({offset + done, std::min(each, depth - done)});
}

Products::Products(const Panels& panels_, int64_t rows_)
    : panels(panels_), rows(rows_), x_stride(panels.depth), y_stride(panels.columns) {
  add_stretches(stretches, 0, panels.depth);
}

void Products::run(Program& program, const float* x, const float* w, const float* bias, const Finish& finish,
                   float* y) const {
  // A task is a band of rows against one panel. Tall bands use each weight more often, but every thread needs work.
  constexpr int64_t kMostRows = 264, kLeastRows = 24;
  const int64_t tasks_per_band = std::ssize(items) * panels.count();
  int64_t bands = blocks_in(rows, kMostRows);
  const auto is_fair = [&](int64_t tasks) { return tasks % program.threads() == 0 || tasks >= 8 * program.threads(); };
  while (!is_fair(bands * tasks_per_band) && (bands + 1) * kLeastRows <= rows) ++bands;
  const int64_t tiles = blocks_in(rows, kTileRows);
  const int64_t work = std::max(rows / bands, kTileRows) * panels.depth * panels.width(0) / panels.lanes;
  program.split(bands * tasks_per_band, work, [&](int64_t first, int64_t end, int /*worker*/) {
    for (int64_t task = first; task < end; ++task) {
      const int64_t index = task % panels.count(), band = task / panels.count() % bands;
      const Item& item = items[task / panels.count() / bands];
      const int64_t top = band * tiles / bands * kTileRows;
      const int64_t count = std::min(rows, (band + 1) * tiles / bands * kTileRows) - top;
      const int64_t left = index * panels.panel, at = item.y + top * y_stride + left;
      const bool listed = !row_offsets.empty();
      program.kernels().multiply({.x = x + item.x + (listed ? 0 : top * x_stride),
                                  .x_stride = x_stride,
                                  .row_offsets = listed ? &row_offsets[top] : nullptr,
                                  .rows = count,
                                  .stretches = stretches.data(),
                                  .stretch_count = std::ssize(stretches),
                                  .w = w + item.w + panels.start(index),
                                  .columns = panels.columns_in(index),
                                  .bias = bias != nullptr ? bias + item.bias + left : nullptr,
                                  .ending = finish.ending(program, at),
                                  .y = y + at,
                                  .y_stride = y_stride});
      finish.map(program, y + at, count, panels.columns_in(index), y_stride);
    }
  });
}

void Products::run_panel(const Program& program, int64_t index, const float* x, int64_t count, const float* w,
                         float* y) const {
  program.kernels().multiply({.x = x,
                              .x_stride = x_stride,
                              .rows = count,
                              .stretches = stretches.data(),
                              .stretch_count = std::ssize(stretches),
                              .w = w + panels.start(index),
                              .columns = panels.columns_in(index),
                              .y = y + index * panels.panel,
                              .y_stride = y_stride});
}

bool plan_linear(Planner& planner, const Node& node) {
  if (plan_integer_linear(planner, node) || plan_int16_linear(planner, node)) return true;
  const ValueId weight = node.inputs[1];
  const Panels panels(planner.kernels(), planner.shape(weight)[1], planner.shape(weight)[0]);
  const float* w = planner.packed(weight, "1", panels.floats(), [&](float* to) {
    panels.pack_all(planner.program(), planner.value(weight).constant, 1, to);
  });
  const Products products(panels, planner.size(node.output) / panels.columns);
  const Place x = planner.dense(node.inputs[0]), bias = planner.dense(node.inputs[2]);
  const Finish finish = planner.fuse_ending(node.output);
  planner.add([=, y = planner.result(finish.result)](Program& program) {
    products.run(program, program.at(x), w, program.at(bias), finish, program.at(y));
  });
  return true;
}

bool plan_matmul(Planner& planner, const Node& node) {
  const Shape& shape = planner.shape(node.output);
  const Shape& a_shape = planner.shape(node.inputs[0]);
  const Shape& b_shape = planner.shape(node.inputs[1]);
  const View a = widened(planner.rows(node.inputs[0]), a_shape, shape.size());
  View b = planner.view(node.inputs[1]);
  if (node.flag("transposed")) std::swap(b.strides.back(), b.strides.end()[-2]);
  const Panels panels(planner.kernels(), a_shape.back(), shape.back());

  const Shape batch(shape.begin(), shape.end() - 2), b_batch(b_shape.begin(), b_shape.end() - 2);
  Shape position(batch.size()), b_starts;
  do {
    b_starts.push_back(offset_of(position, b.strides));
  } while (advance(position, b_batch));
  const Place w = planner.temporary(std::ssize(b_starts) * panels.floats());
  planner.add([=](Program& program) {
    const int64_t count = panels.count(), step = b.strides.back();
    program.split(std::ssize(b_starts) * count, panels.depth * panels.width(0), [&](int64_t first, int64_t end, int) {
      for (int64_t task = first; task < end; ++task) {
        const int64_t matrix = task / count, index = task % count;
        panels.pack(index, program.at(b.place) + b_starts[matrix] + index * panels.panel * step, b.strides.end()[-2],
                    step, program.at(w) + matrix * panels.floats() + panels.start(index));
      }
    });
  });

  Products products(panels, shape.end()[-2]);
  products.x_stride = a.strides.end()[-2];
  products.items.clear();
  const Shape b_numbers = broadcast_strides(b_batch, batch);
  do {
    products.items.push_back({.x = offset_of(position, a.strides),
                              .w = offset_of(position, b_numbers) * panels.floats(),
                              .y = std::ssize(products.items) * products.rows * panels.columns});
  } while (advance(position, batch));
  const Finish finish = planner.fuse_ending(node.output);
  planner.add([=, y = planner.result(finish.result)](Program& program) {
    products.run(program, program.at(a.place), program.at(w), nullptr, finish, program.at(y));
  });
  return true;
}

}  // namespace hexcast::cpu
