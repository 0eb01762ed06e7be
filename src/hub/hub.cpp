#include "hub/hub.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <system_error>
#include <utility>

#include "base/json.h"
#include "hub/digest.h"
#include "hub/hub_cache.h"
#include "hub/hub_client.h"
#include "text/utf8.h"

namespace hexcast {
namespace {

constexpr const char* kCheckEndpoint =
    "check that HF_ENDPOINT names a Hugging Face hub, and that no proxy is in the way";

ModelFiles::Identity identity_of(const std::string& hub_id, const std::string& commit) {
  return {.name = hub_id.substr(hub_id.find('/') + 1), .hub_id = hub_id, .location = hub_id, .hub_commit = commit};
}

struct Listing {
  std::string commit;
  std::set<std::string> files;
  bool is_newest = true;
};

Listing parse_listing(std::string_view body, const std::string& url) {
  const auto invalid = [&] {
    return Error(fmt::format("{} did not answer with a model's files", url), kCheckEndpoint);
  };
  Listing listing;
  try {
    const Json info = parse_json(body, url);
    info.at("sha").get_to(listing.commit);
    for (const Json& file : info.at("siblings")) listing.files.insert(file.at("rfilename").get<std::string>());
  } catch (const std::exception&) {
    throw invalid();
  }
  if (!is_plain_name(listing.commit)) throw invalid();
  return listing;
}

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;
  uint64_t size = 0;
};

class HubFiles : public ModelFiles {
 public:
  HubFiles(const std::string& hub_id, HubClient hub, Listing listing, Reporter& reporter)
      : ModelFiles(identity_of(hub_id, listing.commit)),
        hub_(std::move(hub)),
        listing_(std::move(listing)),
        cache_(hub_.settings().cache, hub_id),
        reporter_(reporter) {}

  [[nodiscard]] bool has(const std::string& name) const override { return listing_.files.contains(name); }

  [[nodiscard]] std::vector<std::string> names() const override {
    return {listing_.files.begin(), listing_.files.end()};
  }

  [[nodiscard]] std::string remedy_for_missing() const override {
    return "give the id of the original model, as transformers loads it, not of a conversion";
  }

  // The ref moves last, and not for a tokenizer alone, so that what worked offline goes on working.
  void finish(Fetched what) override {
    if (!listing_.is_newest) return;
    if (what == Fetched::Everything || !cache_.main_commit()) cache_.set_main_commit(listing_.commit);
  }

 private:
  fs::path local_path(const std::string& name) override {
    fs::path path = cache_.snapshot(listing_.commit) / name;
    std::error_code ignored;
    if (fs::exists(path, ignored)) return path;
    const RemoteFile file = look_up(name);
    const FileLock lock = lock_blob(cache_.lock(file.etag), reporter_);
    if (!fs::exists(cache_.blob(file.etag), ignored)) download(file);
    cache_.link(listing_.commit, name, file.etag);
    return path;
  }

  RemoteFile look_up(const std::string& name) {
    RemoteFile file{.name = name,
                    .url = fmt::format("{}/{}/resolve/{}/{}", hub_.settings().endpoint, identity().hub_id,
                                       listing_.commit, escape_url_path(name))};
    const HttpResponse response = hub_.ask([&](HttpClient& http) { return http.head(file.url); });
    if (!response.ok()) throw hub_.refusal(response, describe(name));

    // A large file is a redirect to a store, whose own ETag is not the hub's.
    file.etag = response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
    if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
    std::erase(file.etag, '"');
    const std::string linked = response.header("x-linked-size");
    file.size = response.content_length.value_or(0);
    const bool is_linked = std::from_chars(linked.data(), linked.data() + linked.size(), file.size).ec == std::errc();
    if (!is_plain_name(file.etag) || !(is_linked || response.content_length)) {
      throw Error(fmt::format("{} came without a valid ETag and size", file.url), kCheckEndpoint);
    }
    return file;
  }

  void download(const RemoteFile& file) {
    PartialBlob blob(cache_.blob(file.etag), file.size);
    transfer(file, blob);
    if (!blob.has_hash(file.etag)) throw discard(file, blob, "checksum");
    blob.complete();
  }

  // Goes on after a broken connection for as long as that gets further.
  void transfer(const RemoteFile& file, PartialBlob& blob) {
    Progress progress(reporter_, "Downloading " + file.name, static_cast<double>(file.size - blob.size()));
    uint64_t furthest = blob.size();
    int fruitless = 0;
    const HttpClient::Sink sink = [&](std::string_view bytes) {
      if (bytes.size() > file.size - blob.size()) throw discard(file, blob, "size");
      blob.append(bytes);
      if (blob.size() <= furthest) return;
      progress.advance(static_cast<double>(blob.size() - std::exchange(furthest, blob.size())));
      fruitless = 0;
    };
    while (blob.size() < file.size) {
      const uint64_t before = furthest;
      const HttpResponse response =
          hub_.ask_once([&](HttpClient& http) { return http.get(file.url, sink, blob.size()); });
      if (blob.size() == file.size) return;
      if (response.ok()) throw discard(file, blob, "size");
      if (response.range_ignored) {
        blob.clear();
      } else if (!is_unavailable(response) || (furthest == before && !hub_.wait_to_retry(response, ++fruitless))) {
        throw hub_.refusal(response, describe(file.name));
      }
      reporter_.detail(fmt::format("trying {} again from byte {}: {}", file.name, blob.size(), reason_of(response)));
    }
  }

  Error discard(const RemoteFile& file, PartialBlob& blob, std::string_view property) const {
    blob.clear();
    return {fmt::format("{} arrived damaged: its {} is not the one that {} gave", describe(file.name), property,
                        hub_.settings().endpoint),
            "try again; if it happens again, check the proxy or the mirror"};
  }

  HubClient hub_;
  Listing listing_;
  HubCache cache_;
  Reporter& reporter_;
};

// Without a commit, the one last seen.
std::unique_ptr<ModelFiles> open_cached(const std::string& hub_id, const std::string& wanted, const HubSettings& hub) {
  const HubCache cache(hub.cache, hub_id);
  const std::optional<std::string> commit = wanted.empty() ? cache.main_commit() : wanted;
  if (std::error_code unreadable; !commit || !fs::is_directory(cache.snapshot(*commit), unreadable)) return nullptr;
  ModelFiles::Identity identity = identity_of(hub_id, *commit);
  identity.location = cache.snapshot(*commit).string();
  return std::make_unique<FolderFiles>(std::move(identity), cache.snapshot(*commit),
                                       "the cache holds only a part of the model: run this once with the hub in "
                                       "reach, and without HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE");
}

}  // namespace

std::unique_ptr<ModelFiles> open_hub_model(const std::string& hub_id, const std::string& commit, Reporter& reporter) {
  if (!is_hub_id(hub_id) || commit.find("..") != std::string::npos)
    throw Error(fmt::format("{:.100} at {:.100} is no model on the hub", hub_id, commit), "give another");
  HubClient hub(HubSettings::from_environment(), hub_id, reporter);
  const HubSettings& settings = hub.settings();
  std::unique_ptr<ModelFiles> cached =
      commit.empty() || is_plain_name(commit) ? open_cached(hub_id, commit, settings) : nullptr;
  if (!settings.offline_by.empty()) {
    if (cached) return cached;
    throw Error(fmt::format("{} is neither a folder here nor in the hub cache {}, and {} is set", hub_id,
                            settings.cache.string(), settings.offline_by),
                fmt::format("check the spelling, or unset {} to download it", settings.offline_by));
  }

  // Not .../revision/main, which on a mirror can name a commit whose files it does not serve.
  std::string url = fmt::format("{}/api/models/{}", settings.endpoint, hub_id), body;
  const HubClient::Request list = [&](HttpClient& http) {
    body.clear();
    return http.get(url, [&](std::string_view bytes) {
      body += bytes;
      if (body.size() > kMaxTextFileBytes) throw Error(fmt::format("the answer of {} has no end", url), kCheckEndpoint);
    });
  };
  const HttpResponse response = cached ? hub.ask_once(list) : hub.ask(list);
  if (!response.ok()) {
    if (!cached || !is_unavailable(response)) throw hub.refusal(response, hub_id);
    reporter.notice(
        fmt::format("using the cached {}, as {} is out of reach: {}", hub_id, settings.endpoint, reason_of(response)));
    return cached;
  }
  Listing listing = parse_listing(body, url);
  if (!commit.empty() && listing.commit != commit) {
    url += "/revision/" + text::replace_all(escape_url_path(commit), "/", "%2F");
    const bool is_found = hub.ask(list).ok();
    if (is_found) listing = parse_listing(body, url);
    listing.is_newest = false;
    const bool is_hash = commit.size() == kSha1Digits && is_plain_name(commit);
    if (is_hash ? listing.commit != commit : !is_found) {
      if (cached) return cached;
      throw Error(fmt::format("{} has changed, or never had it: {} no longer has its {} {:.100}", hub_id,
                              settings.endpoint, is_hash ? "commit" : "revision", commit),
                  "give another revision or a folder with that one's files, or compile the model again");
    }
  }
  return std::make_unique<HubFiles>(hub_id, std::move(hub), std::move(listing), reporter);
}

}  // namespace hexcast
