#pragma once

#include "backend/cpu/tensor/planner.h"

// Matrix products over the panel kernel.
namespace hexcast::cpu {

// The right-hand matrix of a product, as the kernel reads it: one panel of columns after the other.
struct Panels {
  Panels(const TensorKernels& kernels, int64_t depth_, int64_t columns_)
      : depth(depth_), columns(columns_), lanes(kernels.lanes), panel(kernels.panel) {}

  [[nodiscard]] int64_t count() const { return blocks_in(columns, panel); }
  [[nodiscard]] int64_t floats() const { return depth * round_up(columns, lanes); }
  [[nodiscard]] int64_t start(int64_t index) const { return index * panel * depth; }
  [[nodiscard]] int64_t columns_in(int64_t index) const { return std::min(panel, columns - index * panel); }
  [[nodiscard]] int64_t width(int64_t index) const { return round_up(columns_in(index), lanes); }

  // Writes one panel to `to`, from a matrix [depth, columns] whose column `index * panel` starts at `from`.
  void pack(int64_t index, const float* from, int64_t depth_stride, int64_t column_stride, float* to) const;
  // The same from a weight [columns, depth] that starts at `first_row`. `rows` is room for a panel.
  void pack(int64_t index, const Weight& weight, int64_t first_row, float* rows, float* to) const;
  // All panels of the `matrices` that make up a weight.
  void pack_all(Program& program, const Weight& weight, int64_t matrices, float* to) const;

  int64_t depth, columns, lanes, panel;
};

// Appends those that cover `depth` floats from `offset` on.
void add_stretches(std::vector<Stretch>& stretches, int64_t offset, int64_t depth);

// Plans a Linear, or a Conv that is one, with integer weights, unless the program's precision gives it none.
bool plan_integer_linear(Planner& planner, const Node& node);
// Plans a Linear as an int16 GEMM, unless the program wants floats or this processor would gain nothing.
bool plan_int16_linear(Planner& planner, const Node& node);

// A batch of products of one size.
struct Products {
  // Where one of them lies in each array.
  struct Item {
    int64_t x, w, bias, y;
  };

  // With rows of x that lie in one piece.
  Products(const Panels& panels_, int64_t rows_);

  void run(Program& program, const float* x, const float* w, const float* bias, const Finish& finish, float* y) const;
  // One panel of one product, on this thread and with no ending.
  void run_panel(const Program& program, int64_t index, const float* x, int64_t count, const float* w, float* y) const;

  Panels panels;
  int64_t rows;
  int64_t x_stride, y_stride;
  std::vector<int32_t> row_offsets;  // in place of x_stride, unless it is empty
  std::vector<Stretch> stretches;
  std::vector<Item> items{Item{}};
};

}  // namespace hexcast::cpu
