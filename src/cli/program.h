#pragma once

#include "cli/host/functions.h"

namespace hexcast::cli {

// What hexcast has, and hexcast-run lacks.
struct HostBuild {
  decltype(&cli::compile_command) compile_command;
  decltype(&cli::export_command) export_command;
  decltype(&cli::deploy_command) deploy_command;
  decltype(&cli::serve_on_device) serve_on_device;
  decltype(&cli::ops_command) ops_command;
  decltype(&cli::run_on_device) run_on_device;
  decltype(&cli::bench_on_device) bench_on_device;
  decltype(&cli::doctor_on_device) doctor_on_device;
  decltype(&cli::cached_bundle) cached_bundle;
  decltype(&cli::inspect_onnx) inspect_onnx;
  decltype(&cli::inspect_gguf) inspect_gguf;
  decltype(&cli::open_onnx_file) open_onnx_file;
  decltype(&cli::read_checkpoint) read_checkpoint;
  decltype(&cli::read_text_assets) read_text_assets;
  decltype(&cli::measure_layers) measure_layers;
  decltype(&cli::transcribe_on_device) transcribe_on_device;
  decltype(&cli::read_speech_model) read_speech_model;
  decltype(&cli::read_vision) read_vision;
  decltype(&cli::pull_command) pull_command;
  decltype(&cli::list_command) list_command;
  decltype(&cli::remove_command) remove_command;
};

// Null in hexcast-run. It is all that the two programs define differently.
const HostBuild* host_build();
inline bool is_host_build() { return host_build() != nullptr; }

// In hexcast-run each of these is an Error: that `what` needs hexcast, or that `model` must be compiled first.
const HostBuild& host_for(const std::string& what);
const HostBuild& host_to_import(const std::string& model);

// HostBuild::cached_bundle, or in hexcast-run the model as it is.
fs::path bundle_for(const fs::path& model, const ModelOptions& options, const Environment& environment,
                    std::optional<bool> hears = false);

}  // namespace hexcast::cli
