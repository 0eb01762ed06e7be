#include "formats/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/json.h"

namespace hexcast {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kCacheLine = 64;
constexpr const char* kMetadata = "__metadata__";
constexpr std::array kStoredTypes{DType::F32, DType::F16, DType::BF16, DType::I32, DType::I8, DType::U8};
// What a bundle's graph may hold besides, and no checkpoint's weights do.
constexpr std::array kIndexTypes{DType::I64, DType::Bool};

// The metadata key that gives a tensor's real type.
std::string type_key(const std::string& name) { return "hexcast.dtype." + name; }

Error damaged(const fs::path& path, std::string_view why) {
  return {fmt::format("{} is not a valid safetensors file: {}", path.string(), why),
          "check that it is the right file, and download or write it again"};
}

Error cut_off(const fs::path& path, std::string_view what, uint64_t end, size_t size) {
  return {fmt::format("{} is cut off: {} ends at byte {}, but the file has {}", path.string(), what, end, size),
          "download or copy it again"};
}

std::string_view header_of(const MappedFile& file, const fs::path& path) {
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (text.starts_with("version https://git-lfs")) {
    throw Error(fmt::format("{} is a Git LFS pointer, not the weights", path.string()),
                "run `git lfs pull` in its folder, or give the model's hub id");
  }
  if (text.size() <= kLengthBytes) throw cut_off(path, "the shortest header", kLengthBytes + 2, text.size());
  if (text[kLengthBytes] != '{') throw damaged(path, "it does not begin with a JSON header");
  uint64_t length = 0;
  std::memcpy(&length, text.data(), kLengthBytes);
  if (length > kMaxTextFileBytes) {
    throw damaged(path, fmt::format("its header is over the limit of {} MiB", kMaxTextFileBytes >> 20));
  }
  if (length > text.size() - kLengthBytes) throw cut_off(path, "its header", kLengthBytes + length, text.size());
  return text.substr(kLengthBytes, length);
}

std::optional<Shape> counts_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Shape counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

// Whether the tensor's size in bits can be computed, in any order: a zero does not excuse the other dimensions.
bool countable(const Shape& shape) {
  int64_t room = std::numeric_limits<int64_t>::max() / 64;
  for (const int64_t dim : shape) room /= std::max<int64_t>(dim, 1);
  return room > 0;
}

struct Stored {
  std::string name;
  std::string type;
  Shape shape;
  uint64_t begin;  // from the start of the file
  uint64_t end;
};

Stored read_entry(const std::string& name, const Json& entry, size_t data_start, const fs::path& path) {
  const auto refuse = [&](std::string_view why) { return damaged(path, fmt::format("the tensor {} {}", name, why)); };
  const auto type = entry.find("dtype");
  const std::optional<Shape> shape = counts_at(entry, "shape");
  const std::optional<Shape> offsets = counts_at(entry, "data_offsets");
  if (type == entry.end() || !type->is_string()) throw refuse("has no valid dtype");
  if (!shape) throw refuse("has no valid shape");
  if (shape->size() > kMaxRank) throw refuse(fmt::format("has rank {}, over the limit of {}", shape->size(), kMaxRank));
  if (!countable(*shape)) throw refuse(fmt::format("is {}, which no file can hold", to_string(*shape)));
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) throw refuse("has no valid offsets");
  return {name, type->get<std::string>(), *shape, data_start + static_cast<uint64_t>(offsets->front()),
          data_start + static_cast<uint64_t>(offsets->back())};
}

// The format demands that the tensors fill the rest of the file, without gaps or overlaps.
void check_layout(std::vector<Stored>& tensors, size_t data_start, size_t file_size, const fs::path& path) {
  std::ranges::sort(tensors, {}, [](const Stored& tensor) { return std::pair(tensor.begin, tensor.end); });
  uint64_t next = data_start;
  for (const Stored& tensor : tensors) {
    if (tensor.end > file_size) throw cut_off(path, "the tensor " + tensor.name, tensor.end, file_size);
    if (tensor.begin != next) {
      throw damaged(path, fmt::format("the tensor {} does not begin where the one before it ends", tensor.name));
    }
    next = tensor.end;
  }
  if (next != file_size) throw damaged(path, fmt::format("{} bytes follow its last tensor", file_size - next));
}

bool marked_i4(const Json& header, const std::string& name) {
  const auto metadata = header.find(kMetadata);
  return metadata != header.end() && metadata->contains(type_key(name)) && metadata->at(type_key(name)) == "I4";
}

Tensor load(const Stored& stored, DType dtype, const std::shared_ptr<const MappedFile>& file, const fs::path& path) {
  const size_t size = stored.end - stored.begin;
  if (size != byte_count(dtype, stored.shape)) {
    throw damaged(path, fmt::format("the tensor {} is {} {}, but has {} bytes", stored.name, stored.type,
                                    to_string(stored.shape), size));
  }
  if (stored.begin * 8 % static_cast<size_t>(bits_of(dtype)) == 0) return {dtype, stored.shape, file, stored.begin};
  const std::span<const std::byte> bytes = file->bytes().subspan(stored.begin, size);
  Tensor aligned(dtype, stored.shape, std::vector(bytes.begin(), bytes.end()));
  file->release(bytes);
  return aligned;
}

}  // namespace

TensorMap read_safetensors(const fs::path& path, ForeignTypes* foreign, TensorMap* quantized) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view text = header_of(*file, path);
  const Json header = parse_json(text, "the header of " + path.string());
  const size_t data_start = kLengthBytes + text.size();

  std::vector<Stored> entries;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata) entries.push_back(read_entry(name, entry, data_start, path));
  }
  check_layout(entries, data_start, file->bytes().size(), path);

  TensorMap tensors;
  for (Stored& stored : entries) {
    const auto* dtype = std::ranges::find(kStoredTypes, stored.type, name_of);
    if (dtype != kStoredTypes.end()) {
      const bool packed = *dtype == DType::U8 && !stored.shape.empty() && marked_i4(header, stored.name);
      if (packed) stored.shape.back() *= 2;
      tensors.emplace(stored.name, load(stored, packed ? DType::I4 : *dtype, file, path));
    } else if (foreign != nullptr) {
      foreign->emplace(stored.name, stored.type);
      if (quantized != nullptr && (stored.type == "F8_E4M3" || stored.type == "I64"))
        quantized->emplace(stored.name, load(stored, stored.type == "I64" ? DType::I64 : DType::U8, file, path));
    } else if (std::ranges::count(kIndexTypes, stored.type, name_of) != 0) {
      tensors.emplace(stored.name, load(stored, find_dtype(stored.type), file, path));
    } else {
      throw Error(fmt::format("the tensor {} in {} has the type {}, which hexcast does not read", stored.name,
                              path.string(), stored.type),
                  "save it as F32, F16 or BF16");
    }
  }
  return tensors;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, const std::vector<Entry>& entries) : file_(path) {
  // No padding may lie between tensors. With the roundest sizes first, each starts on a multiple of its element,
  // and on a cache line if it fills whole ones.
  std::multimap<size_t, Entry, std::greater<>> ordered;
  for (const Entry& entry : entries) ordered.emplace(std::gcd(byte_count(entry.dtype, entry.shape), kCacheLine), entry);

  Json header = Json::object();
  size_t offset = 0;
  for (auto& [alignment, entry] : ordered) {
    const Span span{entry.dtype, offset, offset + byte_count(entry.dtype, entry.shape)};
    const bool packed = entry.dtype == DType::I4;
    const bool half_byte = packed && (entry.shape.empty() || entry.shape.back() % 2 != 0);
    if (half_byte || entry.name == kMetadata || !unwritten_.emplace(entry.name, span).second) {
      throw internal_error("cannot store the tensor " + entry.name);
    }
    if (packed) {
      header[kMetadata][type_key(entry.name)] = "I4";
      entry.shape.back() /= 2;
    }
    header[entry.name] = {{"dtype", name_of(packed ? DType::U8 : entry.dtype)},
                          {"shape", entry.shape},
                          {"data_offsets", {span.next, span.end}}};
    offset = span.end;
  }

  std::string text = header.dump();
  text.append(kCacheLine - (kLengthBytes + text.size()) % kCacheLine, ' ');
  const uint64_t length = text.size();
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(std::as_bytes(std::span(text)));
  for (auto& [name, span] : unwritten_) {
    span.next += file_.size();
    span.end += file_.size();
  }
}

void SafetensorsWriter::add(const std::string& name, const Tensor& rows) {
  const auto found = unwritten_.find(name);
  if (found == unwritten_.end()) throw internal_error("no room was laid out for the tensor " + name);
  Span& span = found->second;
  if (rows.dtype() != span.dtype || rows.bytes().size() > span.end - span.next) {
    throw internal_error(fmt::format("{} {} does not fit {}", name_of(rows.dtype()), to_string(rows.shape()), name));
  }
  file_.write_at(span.next, rows.bytes());
  span.next += rows.bytes().size();
}

void SafetensorsWriter::close() {
  for (const auto& [name, span] : unwritten_) {
    if (span.next != span.end) throw internal_error(fmt::format("the tensor {} is incomplete", name));
  }
  file_.close();
}

void write_safetensors(const fs::path& path, const TensorMap& tensors) {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) entries.push_back({name, tensor.dtype(), tensor.shape()});
  SafetensorsWriter writer(path, entries);
  for (const auto& [name, tensor] : tensors) {
    writer.add(name, tensor);
    tensor.release_pages();
  }
  writer.close();
}

}  // namespace hexcast
