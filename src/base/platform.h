#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"

// What differs between Linux, Android and Windows.
namespace hexcast {

enum class HostSystem : uint8_t { Linux, Android, Windows };
#if defined(_WIN32)
inline constexpr HostSystem kHostSystem = HostSystem::Windows;
#elif defined(__ANDROID__)
inline constexpr HostSystem kHostSystem = HostSystem::Android;
#else
inline constexpr HostSystem kHostSystem = HostSystem::Linux;
#endif

// A shared library. It is never unloaded, because QNN's leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // A bare file name is left to the system's search. What a DLL depends on is sought beside it.
  // With glibc, lines that it prints to stdout as it loads are dropped if they start with the literal `banner`.
  explicit SharedLibrary(const fs::path& file, const char* banner = nullptr);

  [[nodiscard]] bool is_loaded() const { return handle_ != nullptr; }
  // The loader's own words, if it is not.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  // Null if it has none of that name.
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_ = nullptr;
  std::string failure_;
};

// "QnnHtp" gives libQnnHtp.so, or QnnHtp.dll.
std::string library_file_name(std::string_view stem);
// "hexcast" gives hexcast, or hexcast.exe.
std::string program_file_name(std::string_view stem);
// The file that holds this code: the program, or libhexcast inside another.
fs::path module_path();
// The loaded library whose symbol of this name every later library would bind to; empty if there is none.
fs::path library_that_exports(const char* symbol);

// Exact in any process. On Windows, fs::path's own conversions are UTF-8 only in hexcast's programs.
inline fs::path path_from_utf8(std::string_view text) { return std::u8string(text.begin(), text.end()); }
inline std::string utf8_of(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

// In UTF-8. A change is seen by libraries in the process and by programs that it starts.
std::optional<std::string> get_variable(const char* name);
void set_variable(const char* name, const std::string& value);
void unset_variable(const char* name);

// What Android or Windows calls the processor, such as "SM8650". Empty on Linux.
std::string processor_model();

}  // namespace hexcast
