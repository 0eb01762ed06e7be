#pragma once

#include "bundle/bundle_writer.h"
#include "compile/compile.h"
#include "compile/corpus.h"
#include "import/checkpoint.h"

namespace hexcast {

// Writes all of a bundle that is the same for every chip: the quantized graph with its ranges, the first tokens and
// the yardstick. Fills in the manifest's error on the CPU.
void quantize_model(const Checkpoint& checkpoint, const CorpusWriter& corpus_writer, const BundleWriter& writer,
                    Manifest& manifest, ThreadPool& threads, Reporter& reporter);

}  // namespace hexcast
