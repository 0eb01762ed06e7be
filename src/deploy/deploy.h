#pragma once

#include <string>
#include <vector>

#include "deploy/link.h"
#include "deploy/outcome.h"
#include "runtime/decoder/model.h"

namespace hexcast::deploy {

struct Options {
  fs::path bundle;
  std::string name;               // on the device, if not the folder's own
  std::vector<std::string> socs;  // for a device, at most one, where it does not say what it is
  fs::path qnn;
  fs::path runner;
  std::vector<std::string> op_packages;
  bool npu_only = false;
  bool overwrite = false;  // an app's libraries that deploy did not put there
};

// What a bundle's folder is called on a device or in an app: NAME.hexcast.
std::string deployed_name(const fs::path& bundle);

// Makes the device hold just what the options say. Only a runner or a QNN that is not at hand stays as it is there.
Outcome deploy_to_device(Link& link, const Options& options);
// Lays out an Android app's assets/ and jniLibs/ in `folder`, and leaves its other files alone.
Outcome deploy_to_folder(const fs::path& folder, const Options& options, Reporter& reporter);

// What a command on the device is given.
struct Prepared {
  std::string bundle;
  std::vector<std::string> op_packages;
  std::string unreported_soc;  // what a chip that does not say was deployed as
};
// Sends what has changed since the last deployment, whose QNN, op packages and --npu-only stay unless the options
// differ. A bundle that is not on this machine must be on the device. With none, only the runtime is sent.
Prepared prepare_run(Link& link, const Options& options, Device device);
// The same without a bundle, but with QNN's compiler if it is at hand.
void prepare_doctor(Link& link, const Options& options);

}  // namespace hexcast::deploy
