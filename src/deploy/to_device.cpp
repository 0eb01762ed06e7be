#include <fmt/format.h>

#include <algorithm>

#include "bundle/layout.h"
#include "deploy/deploy.h"
#include "deploy/local_builds.h"
#include "deploy/qnn_source.h"
#include "deploy/shipment.h"
#include "deploy/store.h"
#include "soc/op_package.h"
#include "soc/qnn_files.h"

namespace hexcast::deploy {
namespace {

enum class Purpose : uint8_t { Deploy, Run, Doctor };

bool has_item(const std::vector<Item>& items, std::string_view name) {
  return std::ranges::count(items, name, &Item::name) != 0;
}

std::optional<Bundle> local_bundle(const Options& options, Purpose purpose) {
  std::error_code unreadable;
  if (purpose != Purpose::Deploy && !fs::exists(options.bundle, unreadable)) return std::nullopt;
  return Bundle(options.bundle);
}

// A longer path that is not on this machine is one on the device.
bool is_bare_name(const fs::path& bundle) { return !bundle.empty() && !bundle.has_parent_path(); }

// Works out the parts that a device is to hold.
class Deployment {
 public:
  Deployment(Link& link, const Options& options, Purpose purpose, Device device)
      : link_(link),
        options_(options),
        purpose_(purpose),
        device_(device),
        bundle_(local_bundle(options, purpose)),
        name_(bundle_ || is_bare_name(options.bundle)
                  ? deployed_name(options.name.empty() ? options.bundle : fs::path(options.name))
                  : ""),
        survey_(survey_device(link, name_)),
        store_(link, !survey_.platform.is_android),
        soc_(choose_soc()) {
    if (bundle_) {
      pack_bundle();
    } else if (!name_.empty() && survey_.bundle_folder.empty()) {
      throw Error(fmt::format("{} is neither on this machine nor deployed to {}", options.bundle.string(), link.name()),
                  "give the path of a bundle, which is then sent");
    }
    if (!options.op_packages.empty()) {
      if (soc_ == nullptr) throw unknown_chip();
      op_packages_ = find_op_packages(options.op_packages, survey_.platform.machine, *soc_);
    }
    add_runtime();
    add_op_packages();
    if (shipment_ && (purpose == Purpose::Deploy || !device_has_shipment())) add_bundle();
  }

  Outcome deploy() {
    Outcome outcome = shipment_->outline();
    const uint64_t memory = outcome.npu_memory != 0 ? outcome.npu_memory : outcome.cpu_memory;
    uint64_t storage = 0;
    for (const Part& part : parts_) {
      for (const Item& item : part.items) storage += item.bytes;
    }
    link_.reporter().notice(fmt::format("this will take {} of storage on {}, and about {} of memory in a run",
                                        megabytes(storage), link_.name(), megabytes(memory)));
    if (survey_.memory_bytes != 0 && memory > survey_.memory_bytes) {
      link_.reporter().notice(fmt::format("warning: a run needs about {}, but {} has {} of memory in all",
                                          megabytes(memory), link_.name(), megabytes(survey_.memory_bytes)));
    }
    outcome.tally = store_.install(parts_);
    outcome.qnn = qnn_build_;
    outcome.bundle = survey_.root + "/" + name_;
    outcome.runner = fmt::format("{}/{}", survey_.root, kRunner);
    return outcome;
  }

  Prepared prepare() {
    const Tally tally = store_.install(parts_);
    link_.reporter().detail(
        fmt::format("sent {} files, {}, to {}", tally.sent.size(), megabytes(tally.sent_bytes), link_.name()));
    return {name_.empty() ? options_.bundle.generic_string() : "./" + name_, op_package_flags_,
            std::string(soc_ != nullptr && survey_.chip.soc() == nullptr ? soc_->name : "")};
  }

 private:
  [[nodiscard]] const Soc* choose_soc() const {
    const Soc* own = survey_.chip.soc();
    const Soc* named = options_.socs.empty() ? nullptr : &find_soc(options_.socs.front());
    if (own != nullptr && named != nullptr && own != named) {
      throw Error(fmt::format("{} is an {}, not an {}", link_.name(), own->name, named->name), "leave out --soc");
    }
    if (own == nullptr && named != nullptr) survey_.chip.check_taken_for(*named);
    if (own != nullptr || named != nullptr) return own != nullptr ? own : named;
    return purpose_ == Purpose::Deploy || survey_.soc.empty() ? nullptr : &find_soc(survey_.soc);
  }

  [[nodiscard]] Error unknown_chip() const {
    return {fmt::format("{} has no NPU that hexcast knows: it reports {}", link_.name(), survey_.chip.text()),
            "if `hexcast socs` lists the chip, name it with --soc"};
  }

  void pack_bundle() {
    const bool npu_only = purpose_ == Purpose::Deploy ? options_.npu_only : survey_.npu_only;
    const bool needs_npu =
        npu_only || !bundle_->has_cpu_weights() || device_ == Device::Htp || device_ == Device::Hybrid;
    if (soc_ == nullptr || !is_compiled_for(*bundle_, *soc_)) {
      const Error lack = soc_ == nullptr ? unknown_chip() : lacks_chip(*bundle_, *soc_);
      const bool is_for_other_chips = soc_ != nullptr && !bundle_->component().targets.empty();
      if (needs_npu || (purpose_ == Purpose::Deploy && is_for_other_chips)) throw Error(lack);
      if (purpose_ == Purpose::Deploy) {
        link_.reporter().notice(fmt::format("deploying for the CPU alone: {} ({})", lack.cause(), lack.remedy()));
      }
    }
    shipment_.emplace(*bundle_, soc_ != nullptr ? std::vector{soc_} : std::vector<const Soc*>(), npu_only,
                      link_.scratch());
  }

  // The manifest has every file's checksum, which the runner checks, so a run need not read gigabytes twice more.
  [[nodiscard]] bool device_has_shipment() const {
    return survey_.manifest_sha256 == sha256_of(shipment_->file(std::string(bundle_file::kManifest))) &&
           std::ranges::all_of(shipment_->contents().files, [&](const auto& file) {
             const auto there = survey_.file_sizes.find(file.first);
             return there != survey_.file_sizes.end() && there->second == file.second.bytes;
           });
  }

  void add_bundle() {
    Part part{.link = name_, .earlier = survey_.bundle_folder};
    const auto add = [&](const std::string& name) { part.items.push_back(item_from(name, shipment_->file(name))); };
    Progress progress(link_.reporter(), "Reading the bundle", static_cast<double>(shipment_->contents().files.size()));
    for (const auto& [name, record] : shipment_->contents().files) {
      add(name);
      progress.advance();
    }
    add(std::string(bundle_file::kManifest));
    parts_.push_back(std::move(part));
  }

  void add_runtime() {
    Part part{std::string(kRunner), std::string(kRunner), survey_.runtime_folder};
    part.items = store_.items_in(survey_.runtime_folder);
    qnn_build_ = part.items.empty() ? "" : survey_.qnn_build;
    std::optional<bool> runner_needs_glibc = !survey_.platform.is_android;
    const std::optional<fs::path> runner =
        options_.runner.empty() ? find_built(survey_.platform, kRunner) : options_.runner;
    if (runner) {
      runner_needs_glibc = needs_glibc(read_library_for(survey_.platform.machine, *runner, runner->string()));
      std::erase_if(part.items, [](const Item& item) { return item.name == kRunner; });
      part.items.push_back(item_from(std::string(kRunner), *runner));
    } else if (part.items.empty()) {
      throw Error(fmt::format("there is no {} for {} to send", kRunner, survey_.platform.text()),
                  fmt::format("build it with {} in hexcast's source folder, or name it with --runner FILE",
                              make_command(survey_.platform)));
    }
    if (const std::optional<QnnLibraries> qnn = choose_qnn(part.items)) {
      if (runner && qnn->needs_glibc && runner_needs_glibc && qnn->needs_glibc != runner_needs_glibc) {
        throw Error(fmt::format("the QNN in {} is built for {}, but {} is not", qnn->origin,
                                *qnn->needs_glibc ? "Linux" : "Android", runner->string()),
                    "give --qnn an SDK, which has both kinds");
      }
      replace_qnn(*qnn, part.items);
    }
    parts_.push_back(std::move(part));
  }

  // None if the device's own is to stay.
  [[nodiscard]] std::optional<QnnLibraries> choose_qnn(const std::vector<Item>& held) const {
    QnnNeeds needs{survey_.platform,
                   {},
                   shipment_ ? shipment_->component().targets : std::vector<Target>(),
                   purpose_ == Purpose::Doctor || !op_packages_.empty() || survey_.has_any_op_package,
                   qnn_libraries_of(op_packages_)};
    if (soc_ != nullptr) needs.socs.push_back(soc_);
    if (!options_.qnn.empty()) return read_qnn(options_.qnn, needs, link_.scratch());
    if (shipment_ ? needs.targets.empty() : soc_ == nullptr) return std::nullopt;

    const bool has_own = has_item(held, kQnnBuildFile);
    const Target* newer = has_own ? newer_target(qnn_build_, needs.targets) : nullptr;
    const auto holds = [&](std::string_view name) { return has_item(held, fmt::format("qnn/{}", name)); };
    const bool own_will_do = has_own && newer == nullptr && std::ranges::all_of(needs.linked, holds);
    const bool wants_compiler = purpose_ == Purpose::Doctor || !op_packages_.empty();
    if (own_will_do && purpose_ != Purpose::Deploy && (!wants_compiler || holds(kQnnCompiler))) return std::nullopt;
    std::optional<QnnLibraries> found =
        default_qnn(needs, link_.scratch(), link_.reporter(), downloaded_archives(needs.platform));
    // Doctor is to examine the QNN that runs use.
    if (found && purpose_ == Purpose::Doctor && has_own && found->build != qnn_build_) return std::nullopt;
    if (const auto lacking = std::ranges::find_if_not(needs.linked, holds); !found && lacking != needs.linked.end()) {
      throw Error(fmt::format("an op package links {}, which {} lacks", *lacking, link_.name()),
                  missing_qnn(needs).remedy());
    }
    if (found || own_will_do || !shipment_ || device_ == Device::Cpu || device_ == Device::Sim) return found;
    if (newer == nullptr) throw missing_qnn(needs);
    throw Error(fmt::format("{} has QNN {}, but the bundle was compiled by QNN {}, which is newer", link_.name(),
                            qnn_build_, newer->qnn_build),
                missing_qnn(needs).remedy());
  }

  void replace_qnn(const QnnLibraries& qnn, std::vector<Item>& items) {
    if (qnn.build.empty()) {
      link_.reporter().notice(fmt::format("the QNN in {} holds no build id, so its version is unchecked", qnn.origin));
    } else if (QnnRelease(qnn.build) < QnnRelease(qnn_build_)) {
      link_.reporter().notice(
          fmt::format("QNN {} replaces {}, which other bundles on {} may need", qnn.build, qnn_build_, link_.name()));
    }
    std::erase_if(items, [](const Item& item) { return item.name != kRunner; });
    for (const auto& [name, file] : qnn.files) items.push_back(item_from("qnn/" + name, file));
    const fs::path note = link_.scratch() / "build.txt";
    write_file(note, qnn.build + "\n");
    items.push_back(item_from(std::string(kQnnBuildFile), note));
    qnn_build_ = qnn.build;
  }

  // Each package has a folder, named after its provider. Its halves often have one name, so each has one too.
  void add_op_packages() {
    const auto add_flags = [&](const std::string& folder, const std::vector<std::string>& providers) {
      for (const std::string& provider : providers)
        op_package_flags_.push_back(fmt::format("{0}/{1}:{1}", folder, provider));
    };
    if (options_.op_packages.empty() && purpose_ != Purpose::Deploy) {
      return add_flags(survey_.op_packages_folder, survey_.op_providers);
    }
    Part part{.link = op_packages_name(name_), .earlier = survey_.op_packages_folder};
    std::vector<std::string> providers;
    for (const OpPackage& package : op_packages_) {
      providers.push_back(package.provider);
      for (const auto& [side, file] : {std::pair("host", package.host), std::pair("hexagon", package.hexagon)}) {
        // The runner looks in a folder only at files that end so.
        part.items.push_back(item_from(fmt::format("{}/{}/{}.so", package.provider, side, file.stem().string()), file));
      }
    }
    add_flags(part.folder(), providers);
    parts_.push_back(std::move(part));
  }

  Link& link_;
  const Options& options_;
  Purpose purpose_;
  Device device_;
  std::optional<Bundle> bundle_;
  std::string name_;  // the bundle's, on the device
  Survey survey_;
  Store store_;
  const Soc* soc_;
  std::optional<Shipment> shipment_;
  std::vector<OpPackage> op_packages_;
  std::vector<Part> parts_;
  std::string qnn_build_;
  std::vector<std::string> op_package_flags_;
};

}  // namespace

std::string deployed_name(const fs::path& bundle) {
  const fs::path path = fs::absolute(bundle).lexically_normal();
  const std::string name = (path.has_filename() ? path : path.parent_path()).filename().string();
  return name.ends_with(".hexcast") ? name : name + ".hexcast";
}

Outcome deploy_to_device(Link& link, const Options& options) {
  return Deployment(link, options, Purpose::Deploy, Device::Auto).deploy();
}

Prepared prepare_run(Link& link, const Options& options, Device device) {
  return Deployment(link, options, Purpose::Run, device).prepare();
}

void prepare_doctor(Link& link, const Options& options) {
  Deployment(link, options, Purpose::Doctor, Device::Auto).prepare();
}

}  // namespace hexcast::deploy
