#pragma once

#include <string>

#include "base/error.h"

namespace hexcast {

// "cause; remedy" of the Error that `action` throws, or an empty string if it throws none.
template <class Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.cause() + "; " + error.remedy();
  }
  return "";
}

}  // namespace hexcast
