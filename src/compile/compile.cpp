#include "compile/compile.h"

#include <fmt/format.h>

#include <deque>
#include <set>

#include "base/error.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/settings.h"
#include "compile/target/chip_builder.h"
#include "compile/tensor_source.h"
#include "graph/draws.h"

namespace hexcast {
namespace {

// After an error, less work than this is not worth the disk space.
constexpr std::chrono::seconds kWorkWorthKeeping{60};

// Takes each of a bundle's components through the steps, whatever its kind.
class Driver {
 public:
  Driver(const CompileOptions& options, ThreadPool& threads, Reporter& reporter)
      : compilation_{options, threads, reporter, chips_of(options), BundleWriter(options.output)} {}

  // `start` is one of the next two.
  void run(const std::function<void()>& start) {
    const std::optional<Journal>& journal = compilation_.journal;
    try {
      start();
      add_chips();
      commit();
    } catch (const Error&) {
      if (journal) keep_stages_if(journal->work() >= kWorkWorthKeeping);
      throw;
    } catch (...) {
      if (journal) keep_stages_if(!journal->empty());
      throw;
    }
  }

  void start_from_model(Component::Kind kind, std::optional<ModelPlace> place) {
    ComponentCompiler& compiler = add_compiler(kind, {});
    open_journal(compiler.import(std::move(place), manifest_));
    compiler.quantize();
  }

  void start_from_bundle() {
    const Bundle bundle(compilation_.options.source.model);
    manifest_ = bundle.manifest();
    for (size_t index = 0; index < manifest_.components.size(); ++index)
      add_compiler(manifest_.components[index].kind, manifest_.folder_of(index)).adopt(bundle.open_component(index));
    open_journal(read_file(bundle.folder() / bundle_file::kManifest));
    copy_kept_files(bundle, compilation_.socs, compilation_.writer.folder());
  }

 private:
  ComponentCompiler& add_compiler(Component::Kind kind, const fs::path& subfolder) {
    const auto make = kind == Component::Kind::Decoder ? make_decoder_compiler : make_network_compiler;
    ComponentCompiler& compiler = *compilers_.emplace_back(make(compilation_));
    compiler.folder = subfolder.empty() ? compilation_.writer.folder() : compilation_.writer.folder() / subfolder;
    if (!compilation_.socs.empty() && !compilation_.qnn)
      compilation_.qnn = htp::Qnn::open(compilation_.options.qnn, compilation_.reporter);
    return compiler;
  }

  void open_journal(std::string_view job) {
    compilation_.journal.emplace(compilation_.writer, job, compilation_.reporter);
  }

  // Every chip's error is known before QNN spends minutes on the first.
  void add_chips() {
    std::deque<std::vector<Graph>> graphs;
    std::deque<std::pair<ComponentCompiler*, ChipBuilder>> builds;
    for (const auto& compiler : compilers_) {
      if (compilation_.socs.empty()) break;
      const std::span<const Graph> own = graphs.emplace_back(read_graphs(compiler->folder, compiler->component.kind));
      const bool may_share = compiler->component.is_decoder() || own.size() > 1;
      for (const Soc* soc : compilation_.socs) {
        builds.emplace_back(compiler.get(), ChipBuilder(compilation_, compiler->folder, own, *soc, may_share));
        compiler->design(builds.back().second);
      }
    }
    for (auto& [compiler, chip] : builds) {
      compiler->finalize(chip);
      compiler->component.targets.push_back(std::move(chip.target));
    }
  }

  // An earlier run may have been for other chips or shards.
  static void remove_unlisted_binaries(const ComponentCompiler& compiler) {
    const fs::path chips = compiler.folder / "htp";
    if (!fs::exists(chips)) return;
    std::set<fs::path> listed;
    for (const Target& target : compiler.component.targets) {
      for (const fs::path binary : target.binaries) listed.insert({binary, binary.parent_path()});
    }
    for (const fs::path& path : std::vector<fs::path>(fs::recursive_directory_iterator(chips), {})) {
      if (!listed.contains(path.lexically_relative(compiler.folder))) fs::remove_all(path);
    }
  }

  void commit() {
    const TextAssets text = compilers_.front()->text;
    manifest_.components.clear();
    for (const auto& compiler : compilers_) {
      remove_unlisted_binaries(*compiler);
      manifest_.components.push_back(compiler->component);
    }
    compilers_.clear();  // Windows may not move a folder whose files are mapped
    compilation_.writer.commit(manifest_, text);
  }

  void keep_stages_if(bool worthwhile) {
    compilation_.writer.keep_stage(worthwhile);
    if (!worthwhile) return;
    compilation_.reporter.notice(
        fmt::format("the next compile to this place resumes from {}; delete that if there will be none",
                    compilation_.writer.folder().parent_path().string()));
  }

  Compilation compilation_;
  Manifest manifest_;
  std::vector<std::unique_ptr<ComponentCompiler>> compilers_;
};

}  // namespace

void compile(const CompileOptions& options, ThreadPool& threads, Reporter& reporter) {
  const DrawScope same_numbers = DrawScope::repeatable();
  const ModelSource& source = options.source;
  const bool is_bundle = Bundle::is_bundle(source.model);
  std::optional<ModelPlace> place;
  if (!is_bundle && kind_of(source.model) != FileKind::Onnx) {
    check_before_download(options);
    place = find_model(source.model, reporter, source.hub_commit);
  }
  const auto kind = place && !holds_tensor_model(*place) ? Component::Kind::Decoder : Component::Kind::Network;
  Driver driver(options, threads, reporter);
  driver.run([&] { is_bundle ? driver.start_from_bundle() : driver.start_from_model(kind, std::move(place)); });
}

}  // namespace hexcast
