#pragma once

#include <vector>

#include "bundle/bundle.h"
#include "compile/compile.h"
#include "compile/target/graph_plan.h"
#include "models/checkpoint.h"

// From a compile's options to what it will do. Whatever cannot work is refused here, before any long work.
namespace hexcast {

inline constexpr int64_t kParametersFor4Bits = 1'000'000'000;

std::vector<const Soc*> chips_of(const CompileOptions& options);
// Refuses what is wrong for any kind of model.
void check_before_download(const CompileOptions& options);
// What can be judged without the model, which may take long to fetch.
void check_options(const CompileOptions& options, const std::vector<const Soc*>& socs, Reporter& reporter);

// All of the record that is known beforehand.
Component component_for(const Checkpoint& checkpoint, const CompileOptions& options);
// The bundle's own, less the targets that are to be built again.
Component component_for(const Bundle& bundle, const CompileOptions& options, const std::vector<const Soc*>& socs);

// All of a bundle's files but those of these chips.
void copy_kept_files(const Bundle& bundle, const std::vector<const Soc*>& socs, const fs::path& folder);

PlanRequest plan_request(const Component& component, const Soc& soc, const CompileOptions& options);

}  // namespace hexcast
