// Usage: logger_subject tensorboard|mlflow|wandb OPTIONS_AS_JSON
// Calls a logger's methods as the lines of standard input say, and answers each with a line. Both are JSON.

#include <iostream>
#include <memory>

#include <fulgur/config/from_value.h>
#include <fulgur/loggers/mlflow_logger.h>
#include <fulgur/loggers/tensorboard_logger.h>
#include <fulgur/loggers/wandb_logger.h>

#include "base/messages.h"
#include "config/json.h"

namespace fulgur::test {

struct Call {
  Value content{};
  std::string key{};
  std::string method{};
  std::int64_t step = 0;
};

namespace {

template <class T>
T as(const Value& value) {
  return detail::read_new<T>(value, "the call");
}

/// "nan" and "inf" come as text.
double number(const Value& value) {
  const auto* word = value.get_if<std::string>();
  return word ? std::stod(*word) : as<double>(value);
}

Value perform(Logger& logger, const Call& call) {
  if (call.method == "state_dict") return logger.state_dict();
  if (call.method == "run_id") return detail::to_value(dynamic_cast<MLFlowLogger&>(logger).run_id());
  if (call.method == "log_metrics") {
    Scalars metrics;
    for (const auto& [key, value] : detail::read_dict(call.content, "")) metrics[key] = number(value);
    logger.log_metrics(metrics, call.step);
  } else if (call.method == "log_histogram") {
    std::vector<double> values;
    for (const Value& value : detail::read_list(call.content, "")) values.push_back(number(value));
    logger.log_histogram(call.key, values, call.step);
  } else if (call.method == "log_hyperparams") {
    logger.log_hyperparams(call.content);
  } else if (call.method == "log_text") {
    logger.log_text(call.key, as<std::string>(call.content), call.step);
  } else if (call.method == "log_image") {
    logger.log_image(call.key, as<Image>(call.content), call.step);
  } else if (call.method == "finalize") {
    logger.finalize(as<Status>(call.content));
  } else {
    detail::require(call.method == "load_state_dict", "There is no method {:?}.", call.method);
    logger.load_state_dict(call.content);
  }
  return {};
}

void serve(std::string_view kind, const Value& options) {
  std::unique_ptr<Logger> logger;
  if (kind == "mlflow") {
    logger = std::make_unique<MLFlowLogger>(as<MLFlowLoggerOptions>(options));
  } else if (kind == "wandb") {
    logger = std::make_unique<WandbLogger>(as<WandbLoggerOptions>(options));
  } else {
    logger = std::make_unique<TensorBoardLogger>(as<TensorBoardLoggerOptions>(options));
  }
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << detail::to_json(perform(*logger, as<Call>(detail::parse_json(line, 16)))) << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace fulgur::test

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  fulgur::test::serve(argv[1], fulgur::detail::parse_json(argv[2], 16));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
