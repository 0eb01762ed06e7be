#pragma once

#include "bundle/bundle.h"
#include "report/html.h"
#include "report/page.h"

// The parts of the page, each without its heading.
namespace hexcast::report {

Html error_section(const Bundle& bundle);
Html cycles_section(const Bundle& bundle, const Borrower& borrow);
Html memory_section(const Bundle& bundle);
Html placement_section(const Bundle& bundle);

// The command that adds a chip. It has the bundle's name but not its path, since a page is passed on.
std::string command_to_add(const Bundle& bundle, std::string_view soc);

}  // namespace hexcast::report
