#include "cli/npy_writer.h"

#include <fmt/format.h>

namespace hexcast::cli {

NpyWriter::NpyWriter(const fs::path& path, size_t rows, size_t columns)
    : path_(fs::weakly_canonical(path)),
      // A device such as /dev/null is written to, never replaced.
      partial_(fs::exists(path_) && !fs::is_regular_file(path_) ? path_.string() : path_.string() + ".partial"),
      file_(partial_) {
  using namespace std::string_view_literals;
  // Version 1.0, and a description of 118 bytes, which puts the data at byte 128.
  constexpr std::string_view kOpening = "\x93NUMPY\x01\x00\x76\x00"sv;
  const std::string description =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, columns);
  const std::string header = fmt::format("{}{:<117}\n", kOpening, description);
  file_.append(std::as_bytes(std::span(header)));
}

NpyWriter::~NpyWriter() {
  std::error_code ignored;
  if (partial_ != path_) fs::remove(partial_, ignored);
}

void NpyWriter::close() {
  file_.close();
  if (partial_ != path_) fs::rename(partial_, path_);
}

}  // namespace hexcast::cli
