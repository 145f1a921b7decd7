// Nothing here sends a request. tests/interop_s3 has the tests with a server.

#include <list>

#include <fulgur/loggers/csv_logger.h>

#include "base/location.h"
#include "config/yaml_reader.h"
#include "formats/image_files.h"
#include "formats/whole_file.h"
#include "storage/s3_client.h"
#include "storage/storage.h"
#include "support/checks.h"
#include "support/gpus.h"

namespace fulgur::test {
namespace {

using detail::S3Name;
using detail::S3Settings;

class S3 : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name :
         {"AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_MAX_ATTEMPTS", "AWS_REGION"})
      set(name, "");
    set("AWS_ACCESS_KEY_ID", "id");
    set("AWS_SECRET_ACCESS_KEY", "secret");
  }
  void TearDown() override {
    while (!variables_.empty()) variables_.pop_back();
  }

  void set(const char* name, const char* value) { variables_.emplace_back(name, value); }
  static std::string address_of(const char* url) { return S3Settings::from_environment().address_of(S3Name::of(url)); }

 private:
  std::list<ScopedVariable> variables_;
};

TEST_F(S3, TheAddressFollowsTheVariables) {
  EXPECT_EQ(address_of("s3://runs/a/epoch=1 +%\\ü.ckpt"),
            "https://runs.s3.us-east-1.amazonaws.com/a/epoch%3D1%20%2B%25%5C%C3%BC.ckpt");
  set("AWS_DEFAULT_REGION", "cn-north-1");
  EXPECT_EQ(address_of("s3://runs"), "https://runs.s3.cn-north-1.amazonaws.com.cn/");
  set("AWS_REGION", "eu-west-1");
  EXPECT_EQ(address_of("s3://my.runs/a"), "https://s3.eu-west-1.amazonaws.com/my.runs/a");
  set("AWS_ENDPOINT_URL", "http://127.0.0.1:9000/");
  EXPECT_EQ(address_of("s3://runs/a/"), "http://127.0.0.1:9000/runs/a");
  set("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:9001/below");
  EXPECT_EQ(address_of("s3://runs/a"), "http://127.0.0.1:9001/below/runs/a");
}

TEST_F(S3, WrongVariablesAreNamed) {
  set("AWS_MAX_ATTEMPTS", "many");
  EXPECT_ERROR("AWS_MAX_ATTEMPTS is \"many\"", S3Settings::from_environment());
  set("AWS_REGION", "EU (Ireland)");
  EXPECT_ERROR("a region such as eu-west-1", S3Settings::from_environment());
  set("AWS_SECRET_ACCESS_KEY", "");
  EXPECT_ERROR("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", S3Settings::from_environment());
  set("AWS_ENDPOINT_URL", "127.0.0.1:9000");
  EXPECT_ERROR("is no server's address", S3Settings::from_environment());
}

TEST(Url, OfS3KeepsItsForm) {
  EXPECT_EQ(detail::resolve("s3://runs/a b/c.ckpt").string(), "s3://runs/a b/c.ckpt");
  EXPECT_EQ(detail::resolve("s3:/runs/a/").parent_path().string(), "s3://runs/a");
  EXPECT_EQ(detail::resolve("s3://runs/").parent_path().string(), "s3://runs");
  EXPECT_EQ(detail::normalized("s3://runs/a").string(), "s3://runs/a");
  EXPECT_TRUE(detail::is_within("s3://runs/a/b", "s3://runs/a"));
  EXPECT_FALSE(detail::is_within("s3://runs/ab", "s3://runs/a"));
}

TEST(Url, ThatIsMalformedIsRefused) {
  for (const char* url : {"s3://", "s3:///a", "s3://../a", "s3://a b/c", "s3://a?b"})
    EXPECT_ERROR("the name of a bucket", detail::resolve(url)) << url;
  for (const char* url : {"s3://runs//a", "s3://runs/a/../b", "s3://runs/./a", "s3://runs/.."})
    EXPECT_ERROR("takes literally", detail::resolve(url)) << url;
  EXPECT_THAT(error_of([] { detail::resolve("s3://id:hidden@runs/a"); }),
              AllOf(HasSubstr("colon"), Not(HasSubstr("hidden"))));
}

TEST(Url, OfAnotherKindIsRefusedByName) {
  for (const std::string scheme : {"gs", "https", "file", "s3a", "simplecache::s3"})
    EXPECT_ERROR("is a " + scheme + ":// URL", detail::storage_of(scheme + "://127.0.0.1/a"));
  for (const char* path : {"./gs://a", "/s3://a", "12:30/a", "s3", "a/b://c"})
    EXPECT_FALSE(detail::is_url(path)) << path;
}

TEST(Url, IsRefusedForWhatHasToBeLocal) {
  for (const char* url : {"s3://runs/a", "gs://runs/a"}) {
    EXPECT_ERROR("logs have to be local", CSVLogger({.save_dir = url}));
    EXPECT_ERROR("configs have to be local", detail::read_yaml_file(url));
    EXPECT_ERROR("data files have to be local", detail::read_whole_file(url, 1));
    EXPECT_ERROR("data files have to be local", detail::list_images(url, {}));
    EXPECT_ERROR("have to be local", detail::make_folder(url));
  }
}

}  // namespace
}  // namespace fulgur::test
