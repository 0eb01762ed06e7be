#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/commands/doctor_command.h"
#include "cli/open_network.h"
#include "compile/accuracy/layer_errors.h"
#include "models/checkpoint.h"

// What needs the importers, the compiler or another device. Code that hexcast-run shares reaches it through HostBuild.
namespace hexcast::cli {

class EvaluatedModel;
struct ServeOptions;

void compile_command(const CompileJob& given, const Environment& environment);
void export_command(const ExportOptions& options, const Environment& environment);
void deploy_command(const DeployOptions& given, const Environment& environment);
// Each sends what the device lacks, runs the command there, and brings its outputs back.
void run_on_device(const RunOptions& options, const Environment& environment);
void bench_on_device(const BenchOptions& options, const Environment& environment);
void transcribe_on_device(const TranscribeOptions& options, const Environment& environment);
// Forwards its port, and returns after an interrupt.
void serve_on_device(const ServeOptions& options, const Environment& environment);
void doctor_on_device(const DoctorOptions& options, const Environment& environment);
// Lists the ONNX ops that can be imported.
void ops_command(const Environment& environment);

// A language model's hub id or checkpoint is compiled into the cache on first use, for the chip that the options need,
// and that bundle is returned. Anything else is returned as it is. See CompileOptions for `hears`.
fs::path cached_bundle(const fs::path& model, const ModelOptions& options, const Environment& environment,
                       std::optional<bool> hears);

void pull_command(const PullOptions& options, const Environment& environment);
void list_command(bool only_names, const Environment& environment);
void remove_command(const RemoveOptions& options, const Environment& environment);

// Describes an ONNX model, and says which of its ops hexcast lacks.
void inspect_onnx(const InspectOptions& options, const Environment& environment);
// Describes any GGUF file, and says whether its weights can be compiled.
void inspect_gguf(const fs::path& file, const Environment& environment);

// On the CPU, or on the NPU if it is an EPContext model.
std::unique_ptr<Network> open_onnx_file(const fs::path& model, const ModelOptions& device,
                                        const NetworkOptions& options, OpenDimensions open_dimensions,
                                        const Environment& environment);
Checkpoint read_checkpoint(const ModelSource& source, const Environment& environment);
SpeechModel read_speech_model(const ModelSource& source, const Environment& environment);
struct FloatVision {
  std::unique_ptr<ImageProcessor> processor;
  std::unique_ptr<Network> encoder;
};
// With the limits on a picture that `like` was compiled with, unless that is null.
FloatVision read_vision(const ModelSource& source, const Bundle* like, const Environment& environment);
TextAssets read_text_assets(const ModelSource& source, Reporter& reporter);

struct LayerReport {
  std::vector<LayerError> errors;
  std::string worst;  // such as "layers 2, 11 and 29"
};
// Both must be open, the subject with `options`.
LayerReport measure_layers(const EvaluatedModel& reference, const EvaluatedModel& subject, const ModelOptions& options,
                           const Tokens& text, const Environment& environment);

}  // namespace hexcast::cli
