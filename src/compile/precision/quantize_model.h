#pragma once

#include <optional>

#include "compile/calibration/corpus.h"
#include "compile/journal.h"
#include "models/checkpoint.h"

namespace hexcast {

// Writes all of a bundle that is the same for every chip, in the component's recipe: the quantized graph with its
// ranges, the first tokens and the reference outputs. Fills in the component's widened weights and its error on the
// CPU. With `target_kl`, more and more of a 4-bit model keeps eight bits, until the error is safely under it.
void quantize_model(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, const PictureQuestions& pictures,
                    const BundleWriter& writer, Journal& journal, Component& component, std::optional<double> target_kl,
                    ThreadPool& threads, Reporter& reporter);

// Only rounds the weights to 8 bits, which is all that the CPU needs.
void round_for_cpu(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, int32_t context,
                   const fs::path& folder, ThreadPool& threads, Reporter& reporter);

}  // namespace hexcast
