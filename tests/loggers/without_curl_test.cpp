#include <fulgur/loggers/mlflow_logger.h>

#include "support/checks.h"

namespace fulgur::test {
namespace {

TEST(MLFlowLogger, SaysThatLibcurlIsMissing) {
  EXPECT_ERROR("built without libcurl", MLFlowLogger({.tracking_uri = "http://127.0.0.1:5000"}));
}

}  // namespace
}  // namespace fulgur::test
