#include "cli/npy_writer.h"

#include <fmt/format.h>

namespace hexcast::cli {

NpyWriter::NpyWriter(const fs::path& path, size_t rows, size_t columns) : file_(path) {
  using namespace std::string_view_literals;
  // Version 1.0, and a description of 118 bytes, which puts the data at byte 128.
  constexpr std::string_view kOpening = "\x93NUMPY\x01\x00\x76\x00"sv;
  const std::string description =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, columns);
  const std::string header = fmt::format("{}{:<117}\n", kOpening, description);
  file_.append(std::as_bytes(std::span(header)));
}

}  // namespace hexcast::cli
