#include "base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace hexcast {
namespace {

std::string reason(int code) { return std::generic_category().message(code); }

Error read_error(const fs::path& path, int code) {
  return {fmt::format("cannot read {}: {}", path.string(), reason(code)),
          code == ENOMEM ? "raise the limit on the address space (ulimit -v)" : "check the path and its permissions"};
}

Error write_error(const fs::path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  return {fmt::format("cannot write {}: {}", path.string(), reason(code)),
          full ? "free some space, or write to another disk" : "choose a place that you can write to"};
}

class InputFile {
 public:
  InputFile(const fs::path& path, int flags) : descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (descriptor < 0) throw read_error(path, errno);
    ::fstat(descriptor, &status);
  }
  ~InputFile() { ::close(descriptor); }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int descriptor;
  struct stat status{};
};

}  // namespace

MappedFile::MappedFile(const fs::path& path) {
  const InputFile file(path, O_NONBLOCK);  // opening a named pipe must not wait for a writer
  if (!S_ISREG(file.status.st_mode)) throw read_error(path, S_ISDIR(file.status.st_mode) ? EISDIR : ESPIPE);
  const auto size = static_cast<size_t>(file.status.st_size);
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor, 0);
  if (address == MAP_FAILED) throw read_error(path, errno);
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  // One touch may have mapped this much around it.
  constexpr size_t kFolio = size_t{2} << 20;
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t first = offset / kFolio * kFolio;
  const size_t end = std::min((offset + part.size() + kFolio - 1) / kFolio * kFolio, bytes_.size());
  ::madvise(const_cast<std::byte*>(bytes_.data()) + first, end - first, MADV_DONTNEED);
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw write_error(path_, errno);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void OutputFile::append(std::span<const std::byte> bytes) { write_at(size_, bytes); }

void OutputFile::write_at(size_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw write_error(path_, errno);
    offset += static_cast<size_t>(written);
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
  size_ = std::max(size_, offset);
}

void OutputFile::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) throw write_error(path_, errno);
}

std::string read_file(const fs::path& path) {
  const InputFile file(path, 0);
  std::string content;
  std::array<char, 1 << 16> buffer{};
  while (std::max(content.size(), static_cast<size_t>(file.status.st_size)) <= kMaxTextFileBytes) {
    const ssize_t count = ::read(file.descriptor, buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count > 0) content.append(buffer.data(), static_cast<size_t>(count));
    if (count < 0 && errno != EINTR) throw read_error(path, errno);
  }
  throw Error(fmt::format("{} is over the limit of {} MiB", path.string(), kMaxTextFileBytes >> 20),
              "check that it is the right file, or give a part of it");
}

std::string read_text(const fs::path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string text = read_file(path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (utf8proc_decompose(bytes, std::ssize(text), nullptr, 0, utf8proc_option_t{}) < 0) {
    throw Error(fmt::format("{} is not UTF-8 text", path.string()), "save it as UTF-8");
  }
  return text;
}

void write_file(const fs::path& path, std::string_view content) {
  OutputFile file(path);
  file.append(std::as_bytes(std::span(content)));
  file.close();
}

}  // namespace hexcast
