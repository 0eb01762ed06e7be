#include "import/hub_cache.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace hexcast {
namespace {

constexpr const char* kMakeRoom = "free some space, or set HF_HOME to a folder on another disk; the download resumes";

void check(const std::error_code& failure, const fs::path& path) {
  if (!failure) return;
  const bool full = failure.value() == ENOSPC || failure.value() == EDQUOT || failure.value() == EFBIG;
  throw Error(fmt::format("cannot write {} in the hub cache: {}", path.string(), failure.message()),
              full ? kMakeRoom : "set HF_HOME to a folder that you can write to");
}

void check_call(bool succeeded, const fs::path& path) {
  if (!succeeded) check({errno, std::generic_category()}, path);
}

void make_folder_for(const fs::path& file) {
  std::error_code failure;
  fs::create_directories(file.parent_path(), failure);
  check(failure, file.parent_path());
}

OpenFile open_to_append(const fs::path& path) {
  make_folder_for(path);
  OpenFile file(std::fopen(path.c_str(), "abe"), std::fclose);
  check_call(file != nullptr, path);
  std::setvbuf(file.get(), nullptr, _IONBF, 0);
  return file;
}

void rename_file(const fs::path& from, const fs::path& to) {
  check_call(std::rename(from.c_str(), to.c_str()) == 0, to);
}

std::string folder_name(std::string_view hub_id) {
  const size_t slash = hub_id.find('/');
  return fmt::format("models--{}--{}", hub_id.substr(0, slash), hub_id.substr(slash + 1));
}

}  // namespace

HubCache::HubCache(const fs::path& root, std::string_view hub_id)
    : folder_(root / folder_name(hub_id)), locks_(root / ".locks" / folder_name(hub_id)) {}

void HubCache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  const fs::path link = (snapshot(commit) / name).lexically_normal();
  const fs::path target = blob(etag).lexically_normal().lexically_relative(link.parent_path());
  make_folder_for(link);
  std::error_code failure;
  if (fs::exists(link, failure)) return;
  fs::remove(link, failure);  // a link whose blob was deleted
  fs::create_symlink(target, link, failure);
  check(failure, link);
}

std::optional<std::string> HubCache::main_commit() const {
  const fs::path ref = folder_ / "refs" / "main";
  std::error_code ignored;
  if (!fs::is_regular_file(ref, ignored)) return std::nullopt;
  std::string commit = read_file(ref);
  std::erase_if(commit, [](unsigned char c) { return std::isspace(c) != 0; });
  if (!is_plain_name(commit) || !fs::is_directory(snapshot(commit), ignored)) return std::nullopt;
  return commit;
}

void HubCache::set_main_commit(const std::string& commit) const {
  if (main_commit() == commit) return;
  const fs::path ref = folder_ / "refs" / "main";
  const fs::path draft = folder_ / fmt::format("main.{}.incomplete", ::getpid());
  make_folder_for(ref);
  write_file(draft, commit);
  rename_file(draft, ref);
}

bool is_plain_name(std::string_view name) {
  constexpr size_t kLongest = 128;
  return !name.empty() && name.size() <= kLongest &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; });
}

OpenFile lock_blob(const fs::path& lock, Reporter& reporter) {
  OpenFile file = open_to_append(lock);
  if (::flock(::fileno(file.get()), LOCK_EX | LOCK_NB) == 0) return file;
  check_call(errno == EWOULDBLOCK, lock);
  reporter.notice(fmt::format("waiting for another download of the same file, which holds {}", lock.string()));
  check_call(::flock(::fileno(file.get()), LOCK_EX) == 0, lock);
  return file;
}

PartialBlob::PartialBlob(fs::path blob, uint64_t full_size)
    : blob_(std::move(blob)), path_(blob_.string() + ".incomplete"), file_(open_to_append(path_)) {
  std::error_code failure;
  size_ = fs::file_size(path_, failure);
  check(failure, path_);
  if (size_ > full_size) clear();
  const uint64_t available = fs::space(path_, failure).available;
  if (!failure && available < full_size - size_) {
    constexpr double kMegabyte = 1e6;
    throw Error(fmt::format("the download needs {:.0f} MB more, but {} has {:.0f} MB free",
                            static_cast<double>(full_size - size_) / kMegabyte, path_.parent_path().string(),
                            static_cast<double>(available) / kMegabyte),
                kMakeRoom);
  }
}

void PartialBlob::append(std::string_view bytes) {
  check_call(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size(), path_);
  size_ += bytes.size();
}

void PartialBlob::clear() {
  check_call(::ftruncate(::fileno(file_.get()), 0) == 0, path_);
  size_ = 0;
}

std::string PartialBlob::sha256() const {
  constexpr size_t kBlock = size_t{8} << 20;
  const MappedFile file(path_);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(hash.get(), EVP_sha256()) != 1) throw internal_error("OpenSSL has no SHA-256");
  for (size_t start = 0; start < file.bytes().size(); start += kBlock) {
    const auto block = file.bytes().subspan(start, std::min(kBlock, file.bytes().size() - start));
    EVP_DigestUpdate(hash.get(), block.data(), block.size());
    file.release(block);
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  EVP_DigestFinal(hash.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

void PartialBlob::complete() {
  check_call(::fsync(::fileno(file_.get())) == 0, path_);
  rename_file(path_, blob_);
}

}  // namespace hexcast
