#pragma once

#include "base/thread_pool.h"
#include "formats/image.h"

namespace hexcast {

// By Pillow's numbers, which a model's processor gives.
enum class Resampling : uint8_t { Lanczos = 1, Bilinear = 2, Bicubic = 3 };

// To the very bytes that Pillow gives, since the models were trained on those.
Pixels resized(Pixels pixels, Extent wanted, Resampling filter, ThreadPool& threads);

}  // namespace hexcast
