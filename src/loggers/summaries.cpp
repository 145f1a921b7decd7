#include "loggers/summaries.h"

#include <cmath>
#include <cstring>

#include "base/clock.h"
#include "base/text.h"
#include "loggers/histogram.h"
#include "loggers/keys.h"
#include "loggers/png.h"

namespace fulgur::detail {
namespace {

// Field numbers, by message.
namespace summary {
constexpr int value = 1;
}
namespace value {
constexpr int tag = 1, simple_value = 2, image = 4, histo = 5, tensor = 8, metadata = 9;
}
namespace metadata {
constexpr int plugin_data = 1;
}
namespace plugin_data {
constexpr int plugin_name = 1, content = 2;
}
namespace tensor {
constexpr int dtype = 1, shape = 2, float_val = 5, string_val = 8;
}
namespace image {
constexpr int height = 1, width = 2, colorspace = 3, encoded = 4;
}
namespace histo {
constexpr int min = 1, max = 2, num = 3, sum = 4, sum_squares = 5, bucket_limit = 6, bucket = 7;
}
namespace hparams_data {
constexpr int session_start_info = 3;
}
namespace session_start {
constexpr int hparams = 1, start_time_secs = 5;
}
namespace map_entry {
constexpr int key = 1, value = 2;
}
namespace any_value {
constexpr int number = 2, string = 3, flag = 4;
}

constexpr int dtype_float = 1;
constexpr int dtype_string = 7;

Message tagged(std::string_view tag) { return Message().string(value::tag, tag); }

Message summary_of(const Message& only_value) { return Message().message(summary::value, only_value); }

Message plugin_summary(std::string_view tag, std::string_view plugin, const Message& content, Message data) {
  const Message about = Message().string(plugin_data::plugin_name, plugin).message(plugin_data::content, content);
  return summary_of(tagged(tag)
                        .message(value::metadata, Message().message(metadata::plugin_data, about))
                        .message(value::tensor, data.message(tensor::shape, {})));
}

/// The dashboard's numbers are finite doubles. Others keep their meaning as text.
Message hparam_value(const Value& given) {
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  if (const auto* flag = given.get_if<bool>()) return Message().integer(any_value::flag, *flag ? 1 : 0);
  if (const auto* real = given.get_if<double>(); real && std::isfinite(*real)) {
    return Message().float64(any_value::number, *real);
  }
  if (const auto* whole = given.get_if<std::int64_t>(); whole && *whole >= -exact && *whole <= exact) {
    return Message().float64(any_value::number, static_cast<double>(*whole));
  }
  return Message().string(any_value::string, hyperparameter_text(given));
}

}  // namespace

Message scalar_summary(const Scalars& scalars) {
  Message values;
  for (const auto& [tag, number] : scalars) {
    values.message(summary::value, tagged(tag).float32(value::simple_value, static_cast<float>(number)));
  }
  return values;
}

Message text_summary(std::string_view tag, std::string_view content) {
  return plugin_summary(tag, "text", {},
                        Message().integer(tensor::dtype, dtype_string).string(tensor::string_val, content));
}

Message histogram_summary(std::string_view tag, std::span<const double> values) {
  const Histogram found = histogram_of(values);
  Message histogram;
  if (!found.counts.empty()) {
    histogram.float64(histo::min, found.edges.front()).float64(histo::max, found.edges.back());
    histogram.float64(histo::num, found.size).float64(histo::sum, found.sum);
    histogram.float64(histo::sum_squares, found.sum_of_squares);
    histogram.packed(histo::bucket_limit, std::span(found.edges).subspan(1)).packed(histo::bucket, found.counts);
  }
  return summary_of(tagged(tag).message(value::histo, histogram));
}

Message image_summary(std::string_view tag, const Image& image) {
  Message picture;
  picture.integer(image::height, image.height).integer(image::width, image.width);
  picture.integer(image::colorspace, image.channels).string(image::encoded, encode_png(image));
  return summary_of(tagged(tag).message(value::image, picture));
}

Message hparams_summary(const Value::Dict& hparams) {
  Message start;
  for (const auto& [key, given] : hparams) {
    start.message(session_start::hparams,
                  Message().string(map_entry::key, as_utf8(key)).message(map_entry::value, hparam_value(given)));
  }
  start.float64(session_start::start_time_secs, wall_time());
  return plugin_summary("_hparams_/session_start_info", "hparams",
                        Message().message(hparams_data::session_start_info, start),
                        Message().integer(tensor::dtype, dtype_float).float32(tensor::float_val, 0));
}

Scalars scalars_in(std::string_view summary) {
  Scalars scalars;
  while (auto entry = take_field(summary)) {
    std::string tag;
    std::optional<float> number;
    while (const auto field = take_field(entry->bytes)) {
      if (field->number == value::tag) tag = field->bytes;
      if (field->number == value::simple_value && field->bytes.size() == sizeof(float)) {
        std::memcpy(&number.emplace(), field->bytes.data(), sizeof(float));
      }
    }
    if (number) scalars[tag] = *number;
  }
  return scalars;
}

}  // namespace fulgur::detail
