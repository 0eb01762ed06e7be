#include "models/model_place.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>

#include "hub/hub_name.h"
#include "models/gguf/gguf_choice.h"
#include "models/gguf/gguf_model.h"
#include "models/huggingface/lora_adapter.h"
#include "models/huggingface/weight_files.h"
#include "models/text_import.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

fs::path folder_of(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

// transformers would apply it, but the weights may have it merged in already.
void refuse_adapter_beside_weights(const ModelFiles& files) {
  if (!has_adapter(files)) return;
  throw Error(
      fmt::format("{} holds both weights and an adapter, such as {}", files.identity().location, kAdapterConfig),
      "move the adapter's files to a folder of their own, and give that or the weights");
}

ModelPlace place_of_file(const fs::path& file, FileKind kind) {
  const ModelFiles::Identity identity{.name = model_name(file.string()), .location = folder_of(file).string()};
  auto files = std::make_unique<FolderFiles>(identity, folder_of(file), "put all of the model's files in one folder");
  if (kind != FileKind::Gguf) refuse_adapter_beside_weights(*files);
  return {std::move(files), file.filename().string(), kind};
}

std::vector<std::string> model_files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    const std::string extension = extension_of(path);
    const std::string name = path.filename().string();
    const bool is_later_part = name.find("-of-0") != std::string::npos && name.find("-00001-of-") == std::string::npos;
    const bool is_model = extension == ".pth" || extension == ".pt" || extension == ".gguf" || extension == ".mllm";
    if (is_model && !is_later_part && !name.starts_with('.')) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::string tokenizer_in(const ModelFiles& files) {
  for (const char* name : {"tokenizer.json", "tokenizer.model"}) {
    if (files.has(name)) return name;
  }
  return "";
}

FoundText read_text_at(const ModelPlace& place, Reporter& reporter) {
  ModelFiles& files = *place.files;
  if (place.kind == FileKind::Gguf) {
    const GgufFile first = fetch_gguf_parts(files, place.file).front();
    return {read_gguf_text(first, reporter), "the tokenizer in " + first.path().string()};
  }
  const std::string name = tokenizer_in(files);
  if (name.empty() && (place.kind == FileKind::Torch || files.has("params.json"))) {
    throw Error(fmt::format("{} has no tokenizer.model or tokenizer.json{}", files.identity().location,
                            files.has("tokenizer.bin") ? ", and hexcast does not read tokenizer.bin" : ""),
                "put the model's tokenizer there, or give --tokenizer FILE, or --like HUB_ID to use that model's");
  }
  return {read_hf_text(files, reporter), files.describe(name)};
}

bool is_tokenizer_file(const std::string& name) {
  return kind_of(name) == FileKind::Other && extension_of(name) != ".safetensors";
}

// A folder's own tokenizer counts, whatever models lie beside it.
ModelPlace find_text_place(const std::string& name, Reporter& reporter) {
  std::error_code ignored;
  if (fs::is_directory(name, ignored)) {
    std::unique_ptr<ModelFiles> files = open_model_files(name, reporter);
    if (!tokenizer_in(*files).empty()) return {std::move(files)};
  }
  return find_model(name, reporter);
}

FoundText read_text_named(const std::string& name, Reporter& reporter) {
  if (is_tokenizer_file(name)) return {read_tokenizer_file(name, reporter), name};
  const ModelPlace place = find_text_place(name, reporter);
  FoundText found = read_text_at(place, reporter);
  place.files->finish(ModelFiles::Fetched::TextOnly);
  return found;
}

void borrow_chat_settings(const ModelPlace& place, FoundText& found, Reporter& reporter) {
  TextAssets& assets = found.text.assets;
  const Tokenizer tokenizer(assets.tokenizer_json, found.source);
  if (place.kind == FileKind::Gguf) {
    add_chat_settings(fetch_gguf_parts(*place.files, place.file).front(), tokenizer, assets);
  } else {
    add_chat_settings(*place.files, tokenizer, assets, reporter);
  }
  const auto eos = assets.special_tokens.find("eos_token");
  if (eos == assets.special_tokens.end() || tokenizer.find(eos->second)) return;
  throw Error(fmt::format("{} lacks {:.80}, the token that ends this model's text", found.source, eos->second),
              "use the tokenizer that belongs to this model");
}

}  // namespace

std::string model_name(const std::string& model) {
  fs::path path = (fs::absolute(model) / "").lexically_normal().parent_path();
  std::error_code ignored;
  if (const auto name = HubName::parse(model); name && names_hub_model(model))
    return name->id.substr(name->id.find('/') + 1) +
           (name->tag.empty() ? "" : "-" + text::replace_all(name->tag, "/", "-"));
  if (!fs::is_regular_file(model, ignored)) return path.filename().string();
  const std::string stem = path.stem().string();
  const bool says_nothing = stem.starts_with("consolidated") || stem.starts_with("pytorch_model") || stem == "model";
  // The hub keeps Meta's files and exports in folders of these names.
  if (const fs::path folder = path.parent_path(); folder.filename() == "original" || folder.filename() == "onnx")
    path = folder;
  if (says_nothing && path.parent_path().has_filename()) return path.parent_path().filename().string();
  return stem.substr(0, stem.find("-00001-of-", 1));
}

ModelPlace find_model(const std::string& model, Reporter& reporter, const std::string& hub_commit) {
  refuse_compiled(model);
  const FileKind kind = kind_of(model);
  if (kind == FileKind::Gguf || kind == FileKind::Torch) return place_of_file(model, kind);
  const std::string tag = names_hub_model(model) ? HubName::parse(model).value_or(HubName()).tag : "";
  std::unique_ptr<ModelFiles> files = open_model_files(model, reporter, hub_commit);
  const bool has_weights = has_usual_weights(*files), is_on_hub = !files->identity().hub_id.empty();
  if (!tag.empty() || (is_on_hub && !has_weights && !has_adapter(*files) && has_gguf(*files))) {
    std::string file = pick_gguf(*files, tag);
    return {std::move(files), std::move(file), FileKind::Gguf, tag.empty() ? "" : ":" + tag};
  }
  if (has_weights) refuse_adapter_beside_weights(*files);
  if (has_adapter(*files)) return {with_base_model(std::move(files), reporter)};
  if (has_weights || is_on_hub) return {std::move(files)};
  const std::vector<std::string> names = model_files_in(model);
  if (names.size() > 1 && !files->has("config.json")) {
    throw Error(fmt::format("{} holds several models, such as {} and {}", model, names[0], names[1]),
                "give the path of one of them");
  }
  if (names.size() != 1) return {std::move(files)};
  const fs::path only = fs::path(model) / names.front();
  return place_of_file(only, kind_of(only) == FileKind::Gguf ? FileKind::Gguf : FileKind::Torch);
}

FoundText read_text_of(const ModelSource& source, const ModelPlace* own, Reporter& reporter) {
  if (own != nullptr && source.text_source() == source.model) return read_text_at(*own, reporter);
  FoundText found = read_text_named(source.text_source(), reporter);
  if (source.tokenizer.empty() || !found.text.is_bare) return found;
  if (own != nullptr && source.like.empty()) {
    borrow_chat_settings(*own, found, reporter);
  } else if (const std::string& lender = source.like.empty() ? source.model : source.like; !is_tokenizer_file(lender)) {
    const ModelPlace place = find_text_place(lender, reporter);
    borrow_chat_settings(place, found, reporter);
    place.files->finish(ModelFiles::Fetched::TextOnly);
  }
  return found;
}

}  // namespace hexcast
