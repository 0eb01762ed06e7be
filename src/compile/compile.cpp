#include "compile/compile.h"

#include <fmt/format.h>

#include <deque>
#include <set>

#include "base/error.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "compile/assembly/assembly.h"
#include "compile/settings.h"
#include "compile/target/chip_builder.h"
#include "compile/tensor_source.h"
#include "graph/draws.h"
#include "models/speech/whisper.h"
#include "models/vision/vision_tower.h"
#include "runtime/speech/recording.h"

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

  void start_from_model(std::optional<ModelPlace> place) {
    const bool hears = place && SpeechCheckpoint::is_at(*place);
    if (const CompileOptions& options = compilation_.options; options.hears.value_or(hears) != hears)
      throw hears ? takes_recordings(options.source.model) : takes_no_recordings(options.source.model);
    if (hears) {
      assembly_ = make_speech_assembly(compilation_);
    } else if (place && has_vision_tower(compilation_.options.source, *place)) {
      assembly_ = make_vision_assembly(compilation_);
    } else {
      const bool is_decoder = place && !holds_tensor_model(*place);
      assembly_ = make_lone_assembly(compilation_, is_decoder ? Component::Kind::Decoder : Component::Kind::Network);
    }
    if (hears || !place || holds_tensor_model(*place)) refuse_adapters();
    if (compilation_.options.vision_recipe && (hears || assembly_->compilers.size() == 1)) throw has_no_vision();
    open_qnn();
    open_journal(assembly_->import(std::move(place), manifest_));
    assembly_->quantize();
    measure_whole(Manifest::kOnCpu, {});
  }

  void start_from_bundle() {
    refuse_adapters();
    const Bundle bundle(compilation_.options.source.model);
    manifest_ = bundle.manifest();
    if (compilation_.options.vision_recipe && !manifest_.sees()) throw has_no_vision();
    assembly_ = manifest_.hears()  ? make_speech_assembly(compilation_)
                : manifest_.sees() ? make_vision_assembly(compilation_)
                                   : make_lone_assembly(compilation_, bundle.component().kind);
    if (assembly_->compilers.size() != manifest_.components.size())
      throw Error(fmt::format("{} has a component that this hexcast does not know", bundle.folder().string()),
                  "use a newer hexcast");
    open_qnn();
    assembly_->adopt(bundle);
    open_journal(read_file(bundle.folder() / bundle_file::kManifest));
    copy_kept_files(bundle, compilation_.socs, compilation_.writer.folder());
  }

 private:
  [[nodiscard]] UsageError has_no_vision() const {
    return {fmt::format("{} has no image encoder", compilation_.options.source.model), "leave out --vision-quant"};
  }

  void refuse_adapters() const {
    if (compilation_.options.source.adapters.empty()) return;
    throw UsageError(
        fmt::format("{} is no language model's checkpoint, so it takes no adapters", compilation_.options.source.model),
        "give --lora with the adapters' base; or compile one adapter by itself, which merges it into its base");
  }

  void open_qnn() {
    if (!compilation_.socs.empty()) compilation_.qnn = htp::Qnn::open(compilation_.options.qnn, compilation_.reporter);
  }

  void measure_whole(const std::string& device, std::span<const ChipBuilder* const> chips) {
    const std::optional<Accuracy> accuracy = assembly_->measure(chips);
    if (!accuracy) return;
    manifest_.whole[device] = *accuracy;
    if (accuracy->kl <= compilation_.options.max_kl) return;
    throw Error(fmt::format("the whole model's error on the {} is a KL of {:.3g}, over the limit of {}",
                            chips.empty() ? "CPU" : device, accuracy->kl, compilation_.options.max_kl),
                "try another --quant, or --calib with files like yours; or raise --max-kl to accept it");
  }

  void open_journal(std::string_view job) {
    compilation_.journal.emplace(compilation_.writer, job, compilation_.reporter);
  }

  // Every chip's error is known before QNN spends minutes on the first.
  void add_chips() {
    std::deque<std::vector<Graph>> graphs;
    std::deque<std::pair<ComponentCompiler*, ChipBuilder>> builds;
    for (const auto& compiler : assembly_->compilers) {
      if (compilation_.socs.empty()) break;
      const std::span<const Graph> own = graphs.emplace_back(read_graphs(compiler->folder, compiler->component.kind));
      const bool may_share = compiler->component.is_decoder() || own.size() > 1;
      for (const Soc* soc : compilation_.socs) {
        builds.emplace_back(compiler.get(), ChipBuilder(compilation_, compiler->folder, own, *soc, may_share));
        compiler->design(builds.back().second);
      }
    }
    for (const Soc* soc : compilation_.socs) {
      std::vector<const ChipBuilder*> chips;
      for (const auto& [compiler, chip] : builds) {
        if (&chip.soc == soc) chips.push_back(&chip);
      }
      measure_whole(std::string(soc->name), chips);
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
    const TextAssets text = assembly_->compilers.front()->text;
    manifest_.components.clear();
    for (const auto& compiler : assembly_->compilers) {
      remove_unlisted_binaries(*compiler);
      manifest_.components.push_back(compiler->component);
    }
    assembly_.reset();  // Windows may not move a folder whose files are mapped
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
  std::unique_ptr<Assembly> assembly_;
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
  Driver driver(options, threads, reporter);
  driver.run([&] { is_bundle ? driver.start_from_bundle() : driver.start_from_model(std::move(place)); });
}

}  // namespace hexcast
