#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/compiled_graph.h"
#include "base/files.h"
#include "base/json_fwd.h"
#include "graph/recipe.h"
#include "text/sampling_choices.h"

namespace hexcast {

class BundleField;

// What this program writes. Earlier formats are migrated as they are read.
inline constexpr int kBundleFormat = 5;
inline constexpr std::string_view kOnnxFamily = "onnx";
inline constexpr std::string_view kSpeechFamily = "whisper";
// The names of the components that a speech model and a vision-language model have after their decoders.
inline constexpr std::string_view kEncoder = "encoder", kVision = "vision";
inline constexpr std::array kPoolings{"mean", "cls", "last"};

// The distance from the float model, over `tokens` tokens.
struct Accuracy {
  double kl = 0;
  double top1 = 0;  // from 0 to 1
  int64_t tokens = 0;
};

// Signal to noise, where the signal is a language model's residual stream after the layer.
struct LayerError {
  int layer;
  double added_db;   // against the error in what this layer adds to the stream
  double stream_db;  // against all the error in the stream
};

// How far one of an ONNX model's outputs is from the float model's.
struct OutputError {
  std::string output;
  double snr_db = 0;
};

// A node that a chip leaves to the CPU.
struct CpuNode {
  std::string node;
  std::string op;
  std::string reason;

  bool operator==(const CpuNode&) const = default;
};

// The values of one input that a chip was verified for.
struct InputRange {
  Range values;
  float least_peak = 0;  // of the largest magnitude in one sample
  bool takes_zeros = true;

  bool operator==(const InputRange&) const = default;
};
using InputRanges = std::map<std::string, InputRange, std::less<>>;

// How far a component is from the float model, on one device.
struct Measurement {
  Accuracy accuracy;                     // this and the next two are a decoder's
  std::optional<double> sink_kl;         // on texts with attention sinks
  std::vector<LayerError> layer_errors;  // the CPU's are the weights' rounding, and a chip's are against the CPU
  std::vector<OutputError> errors;       // a network's, by output
};

// A component as compiled for one chip.
struct Target {
  std::string soc;
  int arch = 0;
  std::string qnn_build;
  bool shared_weights = false;
  std::string variants_from;  // the SoC whose estimates chose the variants, or empty
  Measurement npu;
  std::vector<std::string> binaries;  // paths in the component's folder
  std::vector<CompiledGraph> graphs;

  // Only a network has these.
  std::string measured_on;  // "emulator", "chip" or "sim"
  std::vector<CpuNode> cpu_nodes;
  InputRanges input_ranges;  // of the inputs whose size matters to the NPU
};

// A part of a model that has its own graphs, weights and recipe.
struct Component {
  enum class Kind : uint8_t {
    Decoder,  // continues a text, and keeps a cache
    Network,  // takes tensors and gives tensors: an ONNX model or an encoder
  };

  std::string name;
  Kind kind = Kind::Decoder;
  Recipe recipe = k16a8w;
  std::vector<std::string> kept_at_8_bits;  // the names of weights, in a 4-bit recipe
  bool npu_only = false;                    // of the weights, it holds only those that the host needs beside the NPU
  Measurement cpu;
  std::vector<Target> targets;

  // A decoder's.
  int32_t context = 0;
  int32_t prefill = 0;

  // A network's.
  std::vector<OutputError> inner_errors;  // of what reaches each layer, by the layer's name
  std::string measured_with;              // "calibration", "held-out" or "generated" inputs
  CpuPrecision cpu_precision = CpuPrecision::Float;
  std::string pooling;       // one of kPoolings if it embeds text, and then it has a tokenizer
  std::string samples_hash;  // of what --calib gave, by which a later compile knows the same samples
  // By input and axis: what the model calls its open dimensions.
  std::map<std::string, std::vector<std::string>> dimension_names;

  [[nodiscard]] bool is_decoder() const { return kind == Kind::Decoder; }
  // False for a decoder that was only rounded, for the CPU, and never measured.
  [[nodiscard]] bool is_calibrated() const { return !is_decoder() || cpu.accuracy.tokens > 0; }
};

struct Manifest {
  std::string name;
  std::string hub_id;      // empty if the model came from a folder
  std::string hub_commit;  // of that model, or empty
  std::string family;
  int64_t parameters = 0;
  // The first gives the model's answers. Its files lie at the bundle's top, and each other's in a folder of its name.
  std::vector<Component> components;
  // Where there are several, all of them together on held-out pictures or sounds: by chip, and under kOnCpu.
  std::map<std::string, Accuracy> whole;
  static constexpr const char* kOnCpu = "cpu";

  [[nodiscard]] bool hears() const { return family == kSpeechFamily; }
  [[nodiscard]] bool sees() const { return components.size() > 1 && components[1].name == kVision; }
  [[nodiscard]] fs::path folder_of(size_t component) const { return component == 0 ? "" : components[component].name; }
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
  int format = kBundleFormat;  // in which it was found
  Manifest manifest;
  std::map<std::string, std::string> special_tokens;
  std::vector<int32_t> stop_tokens;
  SamplingChoices sampling;
  std::map<std::string, FileRecord, std::less<>> files;  // by path in the bundle; the manifest is not among them
};

// Only the parts that are set, under transformers' names.
OrderedJson sampling_json(const SamplingChoices& sampling);

// As the manifest holds them, for a compile's journal.
OrderedJson component_json(const Component& component);
Component read_component(const BundleField& field);
OrderedJson target_json(const Target& target, const Component& component);
Target read_target(const BundleField& field, const Component& component);

// The last field, "checksum", is the XXH3 of the text from the opening brace up to that key, less carriage returns.
std::string format_manifest(const ManifestFile& file);
// Damage, a value that makes no sense or a newer format is an Error that names `source`.
ManifestFile parse_manifest(std::string_view text, const fs::path& source);

}  // namespace hexcast
