#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backend/compiled_graph.h"
#include "base/files.h"

namespace hexcast {

// The newest that this program reads.
inline constexpr int kBundleFormat = 2;

// The distance from the float model, over `tokens` tokens.
struct Accuracy {
  double kl = 0;
  double top1 = 0;  // from 0 to 1
  int64_t tokens = 0;
};

// The model as compiled for one chip.
struct Target {
  std::string soc;
  int arch = 0;
  std::string qnn_build;
  bool shared_weights = false;
  std::string forms_from;  // the SoC whose estimates chose the forms, or empty
  Accuracy accuracy;
  std::vector<std::string> binaries;  // paths in the bundle
  std::vector<CompiledGraph> graphs;
};

struct Manifest {
  int format = 1;
  std::string name;
  std::string hub_id;  // empty if the model came from a folder
  std::string family;
  int64_t parameters = 0;
  std::string quant;
  std::vector<std::string> widened;  // the weights kept at 8 bits
  int32_t context = 0;
  int32_t prefill = 0;
  Accuracy cpu_accuracy;
  std::vector<Target> targets;
};

struct FileRecord {
  uint64_t bytes = 0;
  std::string xxh3;  // the 64-bit hash, in 16 hex digits

  bool operator==(const FileRecord&) const = default;
};

// Reads the file through, and leaves none of it in memory.
FileRecord measure_file(const fs::path& path);

// All that manifest.json holds.
struct ManifestFile {
  Manifest manifest;
  std::map<std::string, std::string> special_tokens;
  std::vector<int32_t> stop_tokens;
  std::map<std::string, FileRecord, std::less<>> files;  // by path in the bundle; the manifest is not among them
};

// The last field, "checksum", is the XXH3 of the text from the opening brace up to that key, less carriage returns.
std::string format_manifest(const ManifestFile& file);
// Damage, a value that makes no sense or a newer format is an Error that names `source`.
ManifestFile parse_manifest(std::string_view text, const fs::path& source);

}  // namespace hexcast
