#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "graph/adapters.h"
#include "graph/graph.h"
#include "graph/rotation.h"
#include "quantize/matrix.h"

namespace hexcast {

// The same function as a checkpoint, in weights that round well: norms' gains are folded into the weights that read
// them, and the residual stream and each head's values are rotated so that no channel stands out.
// Gains on what a branch adds to the stream, as in Gemma, let no rotation through, and leave outliers that only the
// next norm's gains tame. Such a model keeps its stream and its gains as they are. So does one whose weights lie on
// the NPU's grid, in which only whole rows may be scaled.
// A weight is worked out from the checkpoint each time it is asked for, so that only one is ever in memory.
class PreparedModel {
 public:
  // A window that holds the whole of `context` is dropped. A grid is kept if `weight_bits` can hold it.
  explicit PreparedModel(const Graph& checkpoint, int32_t context = kNoWindow, int weight_bits = 8);
  PreparedModel(const PreparedModel&) = delete;
  PreparedModel& operator=(const PreparedModel&) = delete;
  ~PreparedModel() = default;

  // Its constants only hold the places of the prepared ones.
  [[nodiscard]] const Graph& outline() const { return outline_; }

  [[nodiscard]] bool keeps_grid() const { return keeps_grid_; }

  // Takes rows of the checkpoint's residual stream to the prepared model's.
  void rotate_stream(std::span<float> rows) const;

  // Rows of a constant. A vector comes as one column.
  [[nodiscard]] Matrix rows(ValueId constant, int64_t first, int64_t count, ThreadPool& threads) const;
  // Whether some rows can be had without working out all of them.
  [[nodiscard]] bool has_independent_rows(ValueId constant) const { return change_of(constant).outputs == nullptr; }

  // Multiplies a constant's rows or columns, after all else. An absent constant is passed over.
  // The factors repeat where there are more rows than factors.
  void scale_rows(ValueId constant, const std::vector<float>& factors);
  void scale_columns(ValueId constant, const std::vector<float>& factors);

 private:
  // What is done to a constant of the checkpoint, in this order.
  struct Change {
    const Rotation* inputs = nullptr;  // of each row
    const Rotation* outputs = nullptr;
    std::vector<float> gains;  // by column, before the rotation
    std::vector<float> column_factors;
    std::vector<float> row_factors;
  };

  [[nodiscard]] Change change_for(const Node& node, size_t input, std::vector<float> gains);
  [[nodiscard]] Change change_of(ValueId constant) const;
  void take_adapters(const Graph& checkpoint);

  bool keeps_grid_;
  std::optional<Rotation> stream_;
  std::map<int64_t, Rotation> head_values_;  // by a head's size
  Graph outline_;
  std::map<ValueId, Change> changes_;
  // The matrix whose change an adapter's factor takes: an A that of its columns, a B that of its rows.
  std::map<ValueId, std::pair<ValueId, Adapters::Factor>> adapted_;
};

}  // namespace hexcast
