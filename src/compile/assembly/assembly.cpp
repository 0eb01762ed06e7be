#include "compile/assembly/assembly.h"

#include <algorithm>

#include "bundle/graph_file.h"
#include "compile/target/chip_builder.h"
#include "runtime/tensor/loose_network.h"

namespace hexcast {
namespace {

class LoneAssembly final : public Assembly {
 public:
  LoneAssembly(Compilation& compilation, Component::Kind kind) {
    compilers.push_back(kind == Component::Kind::Decoder ? make_decoder_compiler(compilation, compilation.options)
                                                         : make_network_compiler(compilation));
    compilers[0]->folder = compilation.writer.folder();
  }

  std::string import(std::optional<ModelPlace> place, Manifest& manifest) override {
    return compilers[0]->import(std::move(place), manifest);
  }
  void quantize() override { compilers[0]->quantize(); }
  void adopt(const Bundle& bundle) override { compilers[0]->adopt(bundle); }
  std::optional<Accuracy> measure(std::span<const ChipBuilder* const> /*chips*/) override { return std::nullopt; }
};

}  // namespace

std::unique_ptr<Assembly> make_lone_assembly(Compilation& compilation, Component::Kind kind) {
  return std::make_unique<LoneAssembly>(compilation, kind);
}

std::unique_ptr<Network> staged_network(const ComponentCompiler& compiler, const ChipBuilder* chip,
                                        ThreadPool& threads) {
  std::vector<Graph> sizes = read_sizes(compiler.folder);
  return chip != nullptr ? network_on_simulator(std::move(sizes), chip->target, threads)
                         : network_on_cpu(std::move(sizes), compiler.component.cpu_precision, threads);
}

std::vector<fs::path> calibration_files(const fs::path& source, size_t most) {
  if (!fs::is_directory(source)) return {source};
  std::vector<fs::path> all, chosen;
  for (const fs::directory_entry& entry : fs::directory_iterator(source)) {
    const std::string name = entry.path().filename().string();
    if (entry.is_regular_file() && !name.starts_with('.') && name != "Thumbs.db" && name != "desktop.ini")
      all.push_back(entry.path());
  }
  if (all.empty()) throw Error(source.string() + " holds no files", "check the path of --calib");
  std::ranges::sort(all);
  const size_t count = std::min(most, all.size());
  for (size_t i = 0; i < count; ++i) chosen.push_back(all[i * all.size() / count]);
  return chosen;
}

}  // namespace hexcast
