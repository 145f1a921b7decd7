#include "loggers/mlflow_names.h"

#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::legal_mlflow_name;

TEST(MLFlowNames, LegalNamesStay) {
  for (const char* key : {"val_loss/dataloader_idx_0", "lr-AdamW", "a b.c", ".hidden", "Größe", "损失", "λ"}) {
    EXPECT_EQ(legal_mlflow_name(key), key);
  }
}

TEST(MLFlowNames, OthersBecomeLegal) {
  EXPECT_EQ(legal_mlflow_name("gpu_id: 0/memory.used (MB)"), "gpu_id 0/memory.used MB");
  EXPECT_EQ(legal_mlflow_name("temperature (°C)\n"), "temperature u00b0C");
  EXPECT_EQ(legal_mlflow_name("🔥\xFF"), "u1f525ufffd");
  EXPECT_EQ(legal_mlflow_name("/../a//./b/"), "_./a/_/b");
  EXPECT_EQ(legal_mlflow_name("%"), "_");
  EXPECT_EQ(legal_mlflow_name(std::string(249, 'a') + "éb"), std::string(249, 'a') + "é");
  EXPECT_EQ(legal_mlflow_name(std::string(249, 'a') + "/b"), std::string(249, 'a'));
}

TEST(MLFlowNames, KeysThatWouldShareANameAreNumberedForGood) {
  detail::MLFlowNames names;
  EXPECT_EQ(names.name_for("acc@1"), "acc1");
  EXPECT_THAT(stderr_of([&] { names.name_for("acc1"); }), HasSubstr(R"("acc1" is logged as "acc1_2")"));
  detail::MLFlowNames resumed(names.given());
  EXPECT_EQ(resumed.name_for("acc1"), "acc1_2");
  EXPECT_EQ(resumed.name_for("acc@1"), "acc1");
}

}  // namespace
}  // namespace fulgur::test
