#pragma once

#include <memory>
#include <string>

#include "hub/hub_name.h"
#include "hub/model_files.h"

namespace hexcast {

// That commit, branch or tag of a model on the hub, or else the newest, whose files are downloaded into the cache when
// asked for. Offline, or with a notice when the hub does not answer, it is the commit that the cache already has.
std::unique_ptr<ModelFiles> open_hub_model(const std::string& hub_id, const std::string& commit, Reporter& reporter);

}  // namespace hexcast
