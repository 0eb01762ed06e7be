#include "base/platform.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/process.h"

namespace hexcast {
namespace {

// Empty if this code is in the program itself, which the loader knows only by its argv[0].
fs::path find_own_library() noexcept {
  Dl_info own{};
  Dl_info program{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number
  const auto* in_program = reinterpret_cast<const void*>(::getauxval(AT_PHDR));
  if (::dladdr(reinterpret_cast<const void*>(&find_own_library), &own) == 0) return {};
  if (::dladdr(in_program, &program) != 0 && program.dli_fbase == own.dli_fbase) return {};
  std::error_code failure;
  const fs::path resolved = fs::canonical(own.dli_fname, failure);
  return failure ? own.dli_fname : resolved;  // Android's may lie inside an APK
}

// Found on loading, because the loader's name for it may be relative to a folder that the program then leaves.
const fs::path own_library = find_own_library();

}  // namespace

namespace {

// C's stdout is a filter meanwhile, which passes all else on. The descriptor stays as it is.
void* load_without(const fs::path& file, [[maybe_unused]] const char* banner) {
#ifdef __GLIBC__
  if (banner != nullptr) {
    static std::mutex turn;
    static std::atomic<const char*> dropped;
    static std::atomic<FILE*> real;
    // It is never closed, since another thread may still hold it.
    static FILE* const kFilter = [] {
      const auto pass_on = [](void* /*cookie*/, const char* bytes, size_t size) {
        return static_cast<ssize_t>(
            std::string_view(bytes, size).starts_with(dropped.load()) ? size : std::fwrite(bytes, 1, size, real));
      };
      FILE* filter = ::fopencookie(nullptr, "w", {.write = pass_on});
      if (filter == nullptr) throw std::bad_alloc();
      std::setvbuf(filter, nullptr, _IOLBF, BUFSIZ);
      return filter;
    }();
    const std::scoped_lock lock(turn);
    dropped = banner;
    real = stdout;
    stdout = kFilter;
    void* handle = load_without(file, nullptr);
    stdout = real;
    std::fflush(kFilter);
    return handle;
  }
#endif
  return ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

SharedLibrary::SharedLibrary(const fs::path& file, const char* banner) : handle_(load_without(file, banner)) {
  if (handle_ == nullptr) failure_ = ::dlerror();
}

void* SharedLibrary::address_of(const char* symbol) const { return is_loaded() ? ::dlsym(handle_, symbol) : nullptr; }

std::string library_file_name(std::string_view stem) { return "lib" + std::string(stem) + ".so"; }

std::string program_file_name(std::string_view stem) { return std::string(stem); }

fs::path module_path() { return own_library.empty() ? executable_path() : own_library; }

fs::path library_that_exports(const char* symbol) {
  Dl_info found{};
  const void* address = ::dlsym(RTLD_DEFAULT, symbol);
  return address != nullptr && ::dladdr(address, &found) != 0 ? found.dli_fname : "";
}

std::optional<std::string> get_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

void set_variable(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

void unset_variable(const char* name) { ::unsetenv(name); }

}  // namespace hexcast
