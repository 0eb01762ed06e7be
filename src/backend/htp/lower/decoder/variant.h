#pragma once

#include "backend/htp/lower/tuning.h"

namespace hexcast::htp {

// The ways to write the same layer in the NPU's ops. But for `slices` they use the same filters, so that graphs of
// different variants still share their weights. The numbers are stored in bundles.
struct DecoderVariant {
  // Tokens lie in this many rows: the NPU works on tiles of 8 rows by 4 columns.
  int token_rows = 1;

  enum Norm : uint8_t {
    kNativeNorm,
    kMirroredNorm,  // LayerNorm, which is the quicker op, over (x, -x), whose mean is zero
    kLengthNorm,    // L2Norm, times the root of the width
    kSquaresNorm,   // the mean square as a convolution, then its reciprocal root
  };
  int norm = kNativeNorm;

  enum Rotary : uint8_t {
    kWideRotary,     // all heads turn in one set of ops
    kPerHeadRotary,  // a set for each head
    kProductRotary,  // wide products, then a convolution per head swaps the halves and adds
  };
  int rotary = kWideRotary;

  enum Heads : uint8_t {
    kSeparateHeads,
    kStackedHeads,  // the queries of one key head are scored in one product
  };
  int heads = kSeparateHeads;

  enum Mask : uint8_t {
    kAddedMask,
    kSelectedMask,  // a pattern that QNN fuses with the softmax
  };
  int mask = kAddedMask;

  enum Narrowing : uint8_t {
    kNarrowTogether,  // new keys and values go to 8 bits before they are split into heads
    kNarrowPerHead,
  };
  int narrowing = kNarrowTogether;

  // The queries are scored in this many groups, each only against the cells up to its own: most of the causal
  // triangle's hidden half is skipped.
  int blocks = 1;
  // The MLP is this many narrower ones, summed, so that its inner values stay in VTCM. Graphs that share weights must
  // agree.
  int slices = 1;
  int schedule = 0;  // see NpuGraph

  bool operator==(const DecoderVariant&) const = default;

  static std::span<const TuningParameter<DecoderVariant>> parameters();
  // An unknown choice is an Error.
  static DecoderVariant from(const VariantChoices& choices);
  [[nodiscard]] VariantChoices choices() const { return tunable_choices(*this); }
};

}  // namespace hexcast::htp
