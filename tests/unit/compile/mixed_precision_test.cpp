#include <gtest/gtest.h>

#include "base/process.h"
#include "compile/precision/quantize_model.h"
#include "quantize/random_model.h"

namespace hexcast {
namespace {

// `auto` chooses four bits only from a billion parameters on, so no small model reaches this through the program.
TEST(AutoRecipe, WidensUntilTheErrorHolds) {
  Checkpoint checkpoint{.graph = random_model({})};
  // Sharper logits make the weights' error large beside the share that is kept for the NPU.
  const ValueId head = checkpoint.graph.nodes().back().inputs[1];
  std::vector<float> sharper = checkpoint.graph.value(head).constant.to_floats();
  for (float& value : sharper) value *= 12;
  checkpoint.graph.replace_constant(head, {Tensor(DType::F32, checkpoint.graph.value(head).shape, sharper)});
  checkpoint.text.tokenizer_json = R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "vocab": {"?": 0, "a": 1, "e": 2, "t": 3}, "merges": [], "unk_token": "?"}})";
  Reporter silence;
  ThreadPool threads(2);
  const auto quantize = [&](std::optional<double> limit) {
    const TemporaryFolder folder;
    Component component{.recipe = k16a4w, .context = 64, .prefill = 16};
    BundleWriter writer(folder.path() / "out");
    Journal journal(writer, "test", silence);
    quantize_model(checkpoint, CorpusWriter(checkpoint.text, component.context, {}, silence), {}, writer, journal,
                   component, limit, threads, silence);
    return component;
  };
  const Component plain = quantize(std::nullopt);
  // Part of the limit is kept for the NPU, so the first result is already too much.
  const double limit = plain.cpu.accuracy.kl;
  const Component widened = quantize(limit);
  EXPECT_LT(widened.cpu.accuracy.kl, 0.9 * limit);
  EXPECT_GT(widened.kept_at_8_bits.size(), plain.kept_at_8_bits.size());
  EXPECT_LT(widened.kept_at_8_bits.size(), 7 * kLayers) << "not all should be needed for " << limit;
}

}  // namespace
}  // namespace hexcast
