#pragma once

#include "backend/cpu/kernels/panel_product.h"
#include "backend/cpu/kernels/tensor_isa.h"
#include "backend/cpu/kernels/tensor_maps.h"
#include "backend/cpu/kernels/tensor_rows.h"
#include "backend/cpu/kernels/tensor_table.h"
#include "backend/cpu/kernels/window_sweep.h"
#include "backend/cpu/kernels/winograd_tiles.h"

namespace hexcast::cpu {

template <class Isa>
consteval TensorKernels tensor_kernels_for() {
  return {
      .lanes = Isa::kLanes,
      .panel = Isa::kLanes * Isa::kTileVectors,
      .multiply = PanelKernels<Isa>::multiply,
      .spread_tile = WinogradKernels<Isa>::spread,
      .collect_tile = WinogradKernels<Isa>::collect,
      .sweep = WindowKernels<Isa>::sweep,
      .map = MapKernels<Isa>::map,
      .combine = MapKernels<Isa>::combine,
      .normalize = RowKernels<Isa>::normalize,
      .softmax = RowKernels<Isa>::softmax,
      .dot_rows = RowKernels<Isa>::dot_rows,
      .mix_rows = RowKernels<Isa>::mix_rows,
      .fold_rows = RowKernels<Isa>::fold_rows,
      .fold_columns = RowKernels<Isa>::fold_columns,
  };
}

}  // namespace hexcast::cpu
