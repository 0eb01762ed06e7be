#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "graph/tensor.h"

namespace hexcast {

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// The types of tensors that have no DType, by the tensors' names.
using ForeignTypes = std::map<std::string, std::string, std::less<>>;

// Maps the file and checks its header: a cut-off file or a tensor that does not fit is an Error that names both.
// So is a tensor of a type that we lack, unless there is a `foreign` to list it in. Of those, `quantized` gets the
// ones that quantized checkpoints use: F8_E4M3 as its bits in U8, and I64.
TensorMap read_safetensors(const fs::path& path, ForeignTypes* foreign = nullptr, TensorMap* quantized = nullptr);

// Writes tensors one at a time, so that only one need be in memory. The format has no 4-bit integers:
// an I4 tensor is stored as U8 of half the width, marked in the metadata, and read back as I4.
class SafetensorsWriter {
 public:
  // The header comes first in the file, so it is laid out from this list; tensors are then added in any order.
  struct Entry {
    std::string name;
    DType dtype;
    Shape shape;
  };
  SafetensorsWriter(const fs::path& path, const std::vector<Entry>& entries);

  // Appends whole rows to the tensor `name`.
  void add(const std::string& name, const Tensor& rows);
  // Every entry must be complete by now.
  void close();

 private:
  struct Span {
    DType dtype;
    size_t next;
    size_t end;
  };
  OutputFile file_;
  std::map<std::string, Span> unwritten_;
};

void write_safetensors(const fs::path& path, const TensorMap& tensors);

}  // namespace hexcast
