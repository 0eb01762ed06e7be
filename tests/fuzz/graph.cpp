#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "fuzz/harness.h"

using namespace hexcast;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::run(data, size, [](std::string_view input) {
    for (const std::string_view name : {bundle_file::kWeights, bundle_file::kRanges}) {
      fs::copy_file(fs::path(SEED_BUNDLE) / name, fuzz::scratch_folder() / name, fs::copy_options::skip_existing);
    }
    static_cast<void>(read_graph(fuzz::scratch_file(bundle_file::kGraph, input).parent_path()));
  });
}
