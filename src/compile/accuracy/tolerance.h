#pragma once

#include "compile/accuracy/judge.h"

namespace hexcast {

// How much error an output may have, as noise over signal.
struct Tolerance {
  Tolerance(const Recipe& recipe, double min_snr);
  // For the weights' own share in a 4-bit recipe, where every further decibel keeps more of them at 8 bits.
  static Tolerance for_four_bits(double min_snr);
  // For a component that can bear more, as the whole model's KL then shows.
  static Tolerance lenient(const Recipe& recipe, double min_snr);

  // A QDQ model's own rounding moves its outputs, and any other arithmetic rounds some values the other way. So no
  // change can bring it much nearer than that. The examples are the judge's.
  [[nodiscard]] Tolerance for_model(const Graph& graph, Judge& judge, const std::vector<Example>& examples,
                                    ThreadPool& threads) const;

  double most;       // more is mended
  double wanted;     // and mended down to this, so that other inputs hold too
  double for_heavy;  // on inputs that are made up, only more than this takes a model's work off the NPU
  double of_many;    // the same, where no single node is to blame
  double refused;    // --min-snr's
};

}  // namespace hexcast
