#include <fmt/format.h>

#include <algorithm>

#include "bundle/bundle_writer.h"
#include "bundle/layout.h"
#include "bundle/result_writer.h"
#include "bundle/stage.h"
#include "deploy/deploy.h"
#include "deploy/local_builds.h"
#include "deploy/qnn_source.h"
#include "deploy/shipment.h"
#include "soc/op_package.h"

namespace hexcast::deploy {
namespace {

using Libraries = std::map<std::string, fs::path>;  // by their names in the app

constexpr Platform kApp{Machine::Arm64, true};

std::vector<const Soc*> chips_to_serve(const Bundle& bundle, const Options& options) {
  std::vector<const Soc*> socs;
  for (const std::string& name : options.socs) {
    if (!is_compiled_for(bundle, *socs.emplace_back(&find_soc(name)))) throw lacks_chip(bundle, *socs.back());
  }
  if (!socs.empty()) return socs;
  for (const Target& target : bundle.component().targets) socs.push_back(&find_soc(target.soc));
  if (socs.empty() && (options.npu_only || !options.op_packages.empty())) {
    throw Error(fmt::format("{} is not compiled for any NPU", bundle.folder().string()),
                "add a chip with hexcast compile --soc, or leave out --npu-only and --op-package");
  }
  return socs;
}

std::optional<QnnLibraries> qnn_for_app(const Options& options, const QnnNeeds& needs, const fs::path& scratch,
                                        Reporter& reporter) {
  if (needs.socs.empty()) return std::nullopt;
  std::optional<QnnLibraries> qnn =
      options.qnn.empty() ? default_qnn(needs, scratch, reporter) : read_qnn(options.qnn, needs, scratch);
  if (!qnn) {
    reporter.notice(
        fmt::format("QNN's libraries are left out: unless Gradle brings them, {}", missing_qnn(needs).remedy()));
  } else if (qnn->needs_glibc.value_or(false)) {
    reporter.notice(
        fmt::format("warning: the QNN in {} is built for Linux, and Android will not load it", qnn->origin));
  }
  return qnn;
}

// An app has one folder for all its libraries, and a package's halves often have one name.
void add_op_packages(const Options& options, const Soc& soc, Libraries& libraries) {
  for (const OpPackage& package : find_op_packages(options.op_packages, kApp.machine, soc)) {
    libraries[package.host.filename().string()] = package.host;
    libraries[fmt::format("{}_v{}.so", package.hexagon.stem().string(), soc.arch)] = package.hexagon;
  }
}

bool holds(const fs::path& file, const FileRecord& record) {
  std::error_code missing;
  return fs::file_size(file, missing) == record.bytes && measure_file(file) == record;
}

// Returns whether it must be written.
bool count(const std::string& name, const fs::path& place, const FileRecord& record, Tally& tally) {
  tally.storage_bytes += record.bytes;
  if (holds(place, record)) {
    ++tally.unchanged;
    return false;
  }
  tally.sent.push_back(name);
  tally.sent_bytes += record.bytes;
  return true;
}

void copy_writable(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  std::error_code fault;
  fs::copy_file(from, to, fs::copy_options::overwrite_existing, fault);
  if (fault) throw fs::filesystem_error("cannot copy", to, fault);
  fs::permissions(to, fs::perms::owner_write, fs::perm_options::add);
}

void write_bundle(const Shipment& shipment, const Bundle& whole, const fs::path& place, bool overwrite, Tally& tally,
                  Reporter& reporter) {
  const size_t earlier = tally.sent.size();
  const std::string manifest(bundle_file::kManifest);
  for (const auto& [name, record] : shipment.contents().files) count(name, place / name, record, tally);
  count(manifest, place / manifest, measure_file(shipment.file(manifest)), tally);
  if (tally.sent.size() == earlier) return;
  const std::string origin = "deploy " + fs::canonical(whole.folder()).string();
  if (!overwrite && Bundle::is_bundle(place) && Provenance(place).writer_of(manifest) != origin) {
    throw Error(fmt::format("{} would be lost, and is not known to be deployed from {}", place.string(),
                            whole.folder().string()),
                "move it away, rename one of the bundles, or give --overwrite");
  }
  fs::create_directories(place.parent_path());
  BundleWriter writer(place);
  writer.start_afresh();
  Progress progress(reporter, "Copying the bundle", static_cast<double>(tally.storage_bytes));
  for (const auto& [name, record] : shipment.contents().files) {
    copy_writable(shipment.file(name), writer.folder() / name);
    progress.advance(static_cast<double>(record.bytes));
  }
  writer.commit(shipment.manifest(), whole.component().is_decoder() ? whole.text() : TextAssets());
  Provenance(place).record({manifest}, origin);
}

void mention_other_builds(const fs::path& folder, const std::string& build, Reporter& reporter) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.is_regular_file() || !entry.path().filename().string().starts_with("libQnnHtp")) continue;
    const std::string other = find_qnn_build(MappedFile(entry.path()).bytes());
    if (other.empty() || other == build) continue;
    reporter.notice(fmt::format("warning: {} is left over from QNN {}, and will not work with {}",
                                entry.path().string(), other, build));
  }
}

}  // namespace

Outcome deploy_to_folder(const fs::path& folder, const Options& options, Reporter& reporter) {
  const Bundle bundle(options.bundle);
  if (bundle.manifest().hears()) {
    throw Error(fmt::format("{} is a speech model, for which an app's library has no call", bundle.manifest().name),
                "deploy it to a device, and use hexcast transcribe there");
  }
  const fs::path assets = folder / "assets" / deployed_name(options.bundle), native = folder / "jniLibs/arm64-v8a";
  if (std::error_code missing; fs::equivalent(assets, options.bundle, missing)) {
    throw Error(fmt::format("{} would be replaced by a part of itself", assets.string()),
                "move the whole bundle out of assets/");
  }
  if (lies_in(folder, options.bundle)) {
    throw Error(fmt::format("{} lies inside the bundle", folder.string()),
                "give --to your app's folder, such as app/src/main");
  }
  const std::vector<const Soc*> socs = chips_to_serve(bundle, options);
  const TemporaryFolder scratch;
  const Shipment shipment(bundle, socs, options.npu_only, scratch.path());
  QnnNeeds needs{kApp, socs, shipment.component().targets, !options.op_packages.empty()};
  if (!socs.empty()) needs.linked = qnn_libraries_of(find_op_packages(options.op_packages, kApp.machine, *socs[0]));
  const std::optional<QnnLibraries> qnn = qnn_for_app(options, needs, scratch.path(), reporter);
  Libraries libraries = qnn ? qnn->files : Libraries();
  for (const Soc* soc : socs) add_op_packages(options, *soc, libraries);
  if (const std::optional<fs::path> own = find_built(kApp, "libhexcast.so")) {
    libraries["libhexcast.so"] = *own;
  } else {
    reporter.notice("libhexcast.so is left out: make android builds it");
  }

  Outcome outcome = shipment.outline();
  // Gradle passes over the hidden folder in which they wait until the bundle is in place.
  WriteRules rules{"deploy", {options.qnn}, options.overwrite};
  for (const auto& [name, file] : libraries) rules.inputs.push_back(file);
  ResultWriter staged(native.parent_path(), std::move(rules));
  for (const auto& [name, file] : libraries) {
    if (count(name, native / name, measure_file(file), outcome.tally))
      copy_writable(file, staged.stage(native.filename() / name));
  }
  write_bundle(shipment, bundle, assets, options.overwrite, outcome.tally, reporter);
  staged.commit();
  if (qnn) {
    outcome.qnn = qnn->build;
    mention_other_builds(native, qnn->build, reporter);
  }
  outcome.bundle = assets.string();
  return outcome;
}

}  // namespace hexcast::deploy
