#include <fulgur/loggers/mlflow_logger.h>

#include "storage/storage.h"
#include "support/checks.h"
#include "support/gpus.h"

namespace fulgur::test {
namespace {

TEST(MLFlowLogger, SaysThatLibcurlIsMissing) {
  EXPECT_ERROR("built without libcurl", MLFlowLogger({.tracking_uri = "http://127.0.0.1:5000"}));
}

TEST(S3, SaysThatLibcurlIsMissing) {
  const ScopedVariable endpoint("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:9000");
  EXPECT_ERROR("built without libcurl", detail::storage_of("s3://runs").list("s3://runs", 0));
}

}  // namespace
}  // namespace fulgur::test
