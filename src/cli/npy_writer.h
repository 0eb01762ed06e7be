#pragma once

#include <span>

#include "base/files.h"

namespace hexcast::cli {

// Writes a float32 matrix in NumPy's format, a row at a time. An earlier file is replaced only by a whole one.
class NpyWriter {
 public:
  NpyWriter(const fs::path& path, size_t rows, size_t columns);
  ~NpyWriter();

  void append(std::span<const float> row) { file_.append(std::as_bytes(row)); }
  void close();

 private:
  fs::path path_;
  fs::path partial_;
  OutputFile file_;
};

}  // namespace hexcast::cli
