#include "cli/host/bundle_cache.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "base/file_system.h"
#include "base/json.h"
#include "base/machine.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "hub/hub_name.h"
#include "models/huggingface/lora_adapter.h"
#include "models/huggingface/weight_files.h"
#include "models/model_place.h"
#include "text/utf8.h"

namespace hexcast::cli {
namespace {

bool has_extension(const fs::path& file, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, extension_of(file)) != 0;
}

bool is_weights_file(const fs::path& file) { return has_extension(file, {".gguf", ".pth", ".pt"}); }

// All that the importer may read beside the weights. Other files, such as a log, come and go.
bool describes_weights(const fs::path& file) {
  const std::string name = file.filename().string();
  return name == "params.json" || name == "modules.json" || name == "config_sentence_transformers.json" ||
         name == "special_tokens_map.json" || name == "added_tokens.json" || name.ends_with("config.json") ||
         name.ends_with(".index.json") || name.ends_with(".jinja") || name.starts_with("tokenizer") ||
         name.starts_with("chat_template") || name.starts_with("adapter_");
}

// As in model-00002-of-00003.gguf or consolidated.01.pth.
bool is_part_of(const fs::path& model, const fs::path& file) {
  const auto without_digits = [](const fs::path& path) {
    std::string name = path.filename().string();
    std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
    return name;
  };
  const std::string name = without_digits(model);
  return (name.find("-of-") != std::string::npos || name.starts_with("consolidated")) && name == without_digits(file);
}

bool is_checkpoint(const fs::path& model) {
  const FileKind kind = kind_of(model);
  if (kind == FileKind::Gguf || kind == FileKind::Torch) return true;
  std::error_code ignored;
  if (!fs::is_directory(model, ignored) || Bundle::is_bundle(model)) return false;
  return fs::exists(model / "config.json") || fs::exists(model / kAdapterConfig) ||
         std::any_of(fs::directory_iterator(model), {}, is_weights_file);
}

std::string short_hash(const std::string& text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::set<fs::path> files_of(const fs::path& model) {
  const bool is_folder = fs::is_directory(model), is_gguf = kind_of(model) == FileKind::Gguf;
  std::set<fs::path> files;
  if (!is_folder) files.insert(model);
  const auto options = fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator file(is_folder ? model : model.parent_path(), options); file != end(file);
       ++file) {
    const fs::path& path = file->path();
    // A model's folder may keep its shards and templates one level down. A trainer's earlier saves are other models.
    // sentence-transformers numbers the folders of its modules, as in 1_Pooling.
    const bool is_module = path.filename().string().find('_') == 1;
    if (!is_folder || file.depth() > 0 || (file->is_directory() && !is_module && fs::exists(path / "config.json")))
      file.disable_recursion_pending();
    const bool holds_weights =
        is_folder
            ? is_weights_file(path) || has_extension(path, {".safetensors", ".bin", ".onnx", ".onnx_data", ".data"})
            : is_part_of(model, path);
    if (file->is_directory() && Bundle::is_bundle(path)) file.disable_recursion_pending();
    if (holds_weights || (!is_gguf && describes_weights(path))) files.insert(path);
  }
  return files;
}

// Changes when a file of the checkpoint does. Reading the weights would cost every use seconds, so their dates stand
// in.
std::string version_of(const fs::path& model) {
  std::string facts;
  for (const fs::path& file : files_of(model)) {
    std::error_code left_to_the_importer;
    const bool is_read =
        describes_weights(file) && !is_weights_file(file) && fs::is_regular_file(file, left_to_the_importer);
    facts += fmt::format(
        "{} {} {}\n", file.filename().string(), fs::file_size(file, left_to_the_importer),
        is_read ? measure_file(file).xxh3
                : std::to_string(fs::last_write_time(file, left_to_the_importer).time_since_epoch().count()));
  }
  return short_hash(facts);
}

// Empty unless the model is an adapter for a folder.
fs::path local_base_of(const fs::path& model) {
  std::error_code ignored;
  if (!fs::exists(model / kAdapterConfig, ignored)) return {};
  const fs::path base =
      Settings(read_json(model / kAdapterConfig), (model / kAdapterConfig).string()).text(kAdapterBase, "");
  return fs::is_directory(base, ignored) ? base : fs::path();
}

enum class Scrutiny : uint8_t { Sizes, Checksums };

std::optional<Manifest> cached_manifest(const fs::path& folder, Scrutiny scrutiny) {
  try {
    const Bundle bundle(folder);
    if (scrutiny == Scrutiny::Checksums) bundle.check_all();
    return bundle.manifest();
  } catch (const Error&) {
    return std::nullopt;  // absent, damaged or too new: all are compiled again
  }
}

// A bundle without its commit lacks the model's sampling too, but still serves while its source is out of reach.
bool is_outdated(const Manifest& manifest, Reporter& reporter) {
  if (manifest.hub_id.empty() || !manifest.hub_commit.empty()) return false;
  try {
    return has_usual_weights(*open_model_files(manifest.hub_id, reporter));
  } catch (const Error&) {
    return false;
  }
}

class CacheEntry {
 public:
  CacheEntry(const fs::path& model, const ModelOptions& options) : model_(model.string()), options_(options) {
    std::string name = cached_name_of(model);
    if (names_hub_model(model_)) {
      name = text::replace_all(text::replace_all(name, "/", "--"), ":", "--");
    } else {
      const fs::path path = fs::absolute(model);
      name = fmt::format("{}-{}", model_name(model_), short_hash(fs::canonical(path).string()));
      version_ = version_of(path);
      if (const fs::path base = local_base_of(path); !base.empty()) version_ = short_hash(version_ + version_of(base));
    }
    folder_ = bundle_cache_root() / name;
    if (options.device == Device::Cpu) return;
    soc_ = options.device == Device::Auto || options.soc.empty() ? local_soc() : &find_soc(options.soc);
  }

  [[nodiscard]] fs::path bundle() const {
    fs::path usual = folder_ / (version_ + ".hexcast");
    if (options_.context == 0) return usual;
    const std::optional<Manifest> manifest = cached_manifest(usual, Scrutiny::Sizes);
    if (manifest && (!manifest->components[0].is_decoder() || manifest->components[0].context >= options_.context))
      return usual;
    return folder_ / fmt::format("{}-{}.hexcast", version_, options_.context);
  }

  // What the bundle still needs, if anything.
  [[nodiscard]] std::optional<CompileOptions> missing_work(Reporter& reporter) const {
    CompileOptions work{.output = bundle(), .is_context_for_decoders = true, .qnn = options_.qnn};
    std::optional<Manifest> manifest = cached_manifest(work.output, Scrutiny::Checksums);
    if (manifest && is_outdated(*manifest, reporter)) manifest.reset();
    const bool needs_npu = options_.device != Device::Auto && options_.device != Device::Cpu;
    if (needs_npu && soc_ == nullptr && (!manifest || manifest->components[0].targets.empty())) {
      throw UsageError(fmt::format("--device {} needs a chip", name_of(options_.device)), "name one with --soc");
    }
    if (manifest &&
        (soc_ == nullptr || std::ranges::count(manifest->components[0].targets, soc_->name, &Target::soc) != 0)) {
      return std::nullopt;
    }
    const int32_t context = manifest ? manifest->components[0].context : options_.context;
    if (manifest && !manifest->components[0].is_calibrated()) manifest.reset();
    work.calibrates = soc_ != nullptr;
    work.source.model = manifest ? work.output.string() : model_;
    if (!manifest) work.context = context;
    if (soc_ != nullptr) work.socs.emplace_back(soc_->name);
    return work;
  }

  void fill(const Environment& environment, std::optional<bool> hears) const {
    fs::create_directories(folder_);
    FileLock lock(folder_ / kCacheLock);
    if (!lock.try_take()) {
      environment.reporter.notice(fmt::format("waiting for another hexcast, which is compiling {}", model_));
      lock.take();
    }
    std::optional<CompileOptions> work = missing_work(environment.reporter);
    if (!work) return;
    work->hears = hears;
    environment.reporter.notice(fmt::format("compiling {}{}, this once, into {}", model_,
                                            soc_ != nullptr ? fmt::format(" for the {}", soc_->name) : "",
                                            folder_.string()));
    catch_interrupts();
    try {
      fs::create_directories(folder_);
      // What is left of a damaged bundle might be taken for a user's files.
      if (!Bundle::is_bundle(work->output)) fs::remove_all(work->output);
      compile(*work, environment.threads, environment.reporter);
    } catch (const Error&) {
      remove_if_unused();
      throw;
    }
    release_interrupts();
    write_file(folder_ / kCacheSource, cached_name_of(model_));
    remove_other_versions();
  }

 private:
  // A mistyped name leaves no folder behind.
  void remove_if_unused() const {
    std::error_code ignored;
    if (std::distance(fs::directory_iterator(folder_, ignored), {}) == 1) fs::remove_all(folder_, ignored);
  }

  void remove_other_versions() const {
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder_), {})) {
      const std::string name = path.filename().string();
      std::error_code still_open;
      if (name.find(".hexcast") != std::string::npos && name.find(version_) == std::string::npos) {
        fs::remove_all(path, still_open);
      }
    }
  }

  std::string model_;
  const ModelOptions& options_;
  std::string version_ = "hub";
  fs::path folder_;
  const Soc* soc_ = nullptr;
};

}  // namespace

fs::path bundle_cache_root() { return cache_folder() / "hexcast" / "bundles"; }

bool compiles_on_first_use(const fs::path& model) { return names_hub_model(model.string()) || is_checkpoint(model); }

std::string cached_name_of(const fs::path& model) {
  const std::optional<HubName> name = HubName::parse(model.string());
  return name && names_hub_model(model.string()) ? name->text() : fs::weakly_canonical(fs::absolute(model)).string();
}

fs::path cached_bundle(const fs::path& model, const ModelOptions& options, const Environment& environment,
                       std::optional<bool> hears) {
  if (!compiles_on_first_use(model)) return model;
  const CacheEntry entry(model, options);
  if (entry.missing_work(environment.reporter)) entry.fill(environment, hears);
  return entry.bundle();
}

}  // namespace hexcast::cli
