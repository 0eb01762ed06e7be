#pragma once

#include "formats/image.h"

namespace hexcast {

// A picture that is drawn from its seed alone. Seeds take turns among a scene, a page of writing, a chart and a
// texture.
Pixels make_picture(Extent extent, uint64_t seed);

}  // namespace hexcast
