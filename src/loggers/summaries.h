#pragma once

// TensorBoard's `Summary` message, for each kind of thing that it shows. Tags and text must be UTF-8.

#include <span>
#include <string_view>

#include <fulgur/loggers/logger.h>

#include "loggers/protobuf.h"

namespace fulgur::detail {

Message scalar_summary(const Scalars& scalars);
Message text_summary(std::string_view tag, std::string_view content);
Message histogram_summary(std::string_view tag, std::span<const double> values);
Message image_summary(std::string_view tag, const Image& image);

/// For the HParams dashboard, which then offers each of the run's scalars as a column. `hparams` is flat.
Message hparams_summary(const Value::Dict& hparams);

/// The inverse of `scalar_summary`. Values of other kinds are passed over.
Scalars scalars_in(std::string_view summary);

}  // namespace fulgur::detail
