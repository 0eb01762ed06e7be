// Attention, a head at a time, so that its scores never leave the cache.
#include "backend/cpu/tensor/copies.h"
#include "backend/cpu/tensor/products.h"
#include "backend/cpu/tensor/steps.h"

namespace hexcast::cpu {
namespace {

constexpr int64_t kQueries = 8 * kTileRows;  // whose scores are held at once

struct Attention {
  void operator()(Program& program) const {
    // Heads are cut into bands of queries only when they are too few, since each band packs the keys and values again.
    const int64_t blocks = blocks_in(scoring.rows, kQueries), all_heads = batch * heads;
    const int64_t bands =
        all_heads % program.threads() == 0 ? 1 : std::min(blocks, blocks_in(4 * program.threads(), all_heads));
    const int64_t work = scoring.rows / bands * (scoring.panels.floats() + mixing.panels.floats()) / 8;
    program.split(all_heads * bands, work, [&](int64_t first, int64_t end, int worker) {
      for (int64_t task = first; task < end; ++task) {
        const int64_t band = task % bands;
        attend(program, worker, task / bands, band * blocks / bands * kQueries,
               std::min(scoring.rows, (band + 1) * blocks / bands * kQueries));
      }
    });
  }

  void attend(Program& program, int worker, int64_t head, int64_t first, int64_t end) const {
    const auto row_of = [&](const View& view, int64_t row) {
      return program.at(view.place) + head / heads * view.strides[0] + head % heads * view.strides[1] +
             row * view.strides[2];
    };
    const Panels& keys = scoring.panels;
    const Panels& values = mixing.panels;
    const int64_t cells = keys.columns;
    if (scoring.rows == 1 && k.strides[3] == 1 && v.strides[3] == 1) {
      // Packing would take longer than the products.
      float* const scores = program.scratch(worker, cells);
      program.kernels().dot_rows(row_of(q, 0), {row_of(k, 0), k.strides[2], 1}, cells, keys.depth, scores);
      program.kernels().softmax(scores, scale, mask ? Strided{row_of(*mask, 0), 0, 1} : Strided{}, 1, cells, scores);
      return program.kernels().mix_rows(scores, {row_of(v, 0), v.strides[2], 1}, cells, values.columns, row_of(y, 0));
    }
    float* const packed_keys = program.scratch(worker, keys.floats() + values.floats() + kQueries * cells);
    float* const packed_values = packed_keys + keys.floats();
    float* const scores = packed_values + values.floats();
    for (int64_t i = 0; i < keys.count(); ++i) {
      keys.pack(i, row_of(k, i * keys.panel), k.strides[3], k.strides[2], packed_keys + keys.start(i));
    }
    for (int64_t i = 0; i < values.count(); ++i) {
      values.pack(i, row_of(v, 0) + i * values.panel * v.strides[3], v.strides[2], v.strides[3],
                  packed_values + values.start(i));
    }
    for (int64_t query = first; query < end; query += kQueries) {
      const int64_t count = std::min(kQueries, end - query);
      for (int64_t i = 0; i < keys.count(); ++i)
        scoring.run_panel(program, i, row_of(q, query), count, packed_keys, scores);
      const Strided hiding = mask ? Strided{row_of(*mask, query), mask->strides[2], 1} : Strided{};
      program.kernels().softmax(scores, scale, hiding, count, cells, scores);
      for (int64_t i = 0; i < values.count(); ++i)
        mixing.run_panel(program, i, scores, count, packed_values, row_of(y, query));
    }
  }

  View q, k, v, y;
  std::optional<View> mask;
  int64_t batch, heads;
  float scale;
  Products scoring, mixing;
};

}  // namespace

bool plan_attention(Planner& planner, const Node& node) {
  const Shape& shape = planner.shape(node.output);
  const Shape& key_shape = planner.shape(node.inputs[1]);
  const int64_t heads = shape[1], queries = shape[2], width = shape[3], cells = key_shape[2];
  std::optional<View> mask;
  if (const ValueId id = node.inputs[3]; id != kAbsent) {
    if (planner.shape(id).empty() || planner.shape(id).back() != cells) return false;
    mask = widened(planner.rows(id), planner.shape(id), 4);
  }
  const View q = planner.rows(node.inputs[0]), k = planner.view(node.inputs[1]), v = planner.view(node.inputs[2]);
  // A query's heads are written side by side, which is how nearly every model goes on.
  const View y{planner.temporary(element_count(shape)), {queries * heads * width, width, heads * width, 1}};
  Products scoring(Panels(planner.kernels(), key_shape[3], cells), queries);
  Products mixing(Panels(planner.kernels(), cells, width), queries);
  scoring.x_stride = q.strides[2];
  mixing.y_stride = y.strides[2];
  planner.add(Attention{q, k, v, y, mask, shape[0], heads, node.number("scale"), scoring, mixing});
  planner.set_view(node.output, y);
  return true;
}

}  // namespace hexcast::cpu
