#include "base/platform.h"

#include <fmt/format.h>

#include <cstdlib>

#include "base/platform/windows/win32.h"

namespace hexcast {
namespace {

// The C runtime has a copy of its own, which is what a library's getenv reads.
void change_variable(const char* name, const wchar_t* value) {
  const std::wstring wide_name = native::to_utf16(name);
  ::_wputenv_s(wide_name.c_str(), value != nullptr ? value : L"");
  ::SetEnvironmentVariableW(wide_name.c_str(), value);
}

}  // namespace

SharedLibrary::SharedLibrary(const fs::path& file, const char* /*banner*/) {
  const bool has_folder = file.has_parent_path();
  const fs::path name = has_folder ? fs::absolute(file).lexically_normal() : file;
  DWORD earlier_mode = 0;
  ::SetThreadErrorMode(SEM_FAILCRITICALERRORS, &earlier_mode);  // no dialog for a damaged file
  handle_ = ::LoadLibraryExW(name.c_str(), nullptr, has_folder ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
  const DWORD code = ::GetLastError();
  ::SetThreadErrorMode(earlier_mode, nullptr);
  if (handle_ != nullptr) return;
  std::error_code unreadable;
  std::string reason = native::error_of(code).message();
  if (code == ERROR_MOD_NOT_FOUND && has_folder && fs::exists(name, unreadable)) {
    reason = "a DLL that it needs is missing (error 126)";
  } else if (code == ERROR_BAD_EXE_FORMAT) {
    reason = "it is not a DLL for this kind of processor (error 193)";
  }
  failure_ = fmt::format("{}: {}", utf8_of(name), reason);
}

void* SharedLibrary::address_of(const char* symbol) const {
  return is_loaded() ? reinterpret_cast<void*>(::GetProcAddress(static_cast<HMODULE>(handle_), symbol)) : nullptr;
}

// Each DLL names the others that it imports from.
fs::path library_that_exports(const char* /*symbol*/) { return {}; }

std::string library_file_name(std::string_view stem) { return std::string(stem) + ".dll"; }

std::string program_file_name(std::string_view stem) { return std::string(stem) + ".exe"; }

fs::path module_path() {
  static const wchar_t in_this_module = 0;
  HMODULE module = nullptr;
  ::GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                       &in_this_module, &module);
  return fs::weakly_canonical(native::file_of(module));
}

std::optional<std::string> get_variable(const char* name) {
  std::wstring value(UNICODE_STRING_MAX_CHARS + 1, L'\0');
  const std::wstring wide_name = native::to_utf16(name);
  ::SetLastError(ERROR_SUCCESS);
  const DWORD length = ::GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size()));
  if (length == 0 && ::GetLastError() == ERROR_ENVVAR_NOT_FOUND) return std::nullopt;
  value.resize(length);
  return native::to_utf8(value);
}

void set_variable(const char* name, const std::string& value) {
  change_variable(name, native::to_utf16(value).c_str());
}

void unset_variable(const char* name) { change_variable(name, nullptr); }

}  // namespace hexcast
