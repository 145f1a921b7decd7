#include <fulgur/data/image_folder.h>

#include "support/checks.h"

namespace fulgur::test {
namespace {

TEST(ImageFolders, SayThatTheirLibrariesAreMissing) {
  EXPECT_ERROR("built without libjpeg-turbo and libpng", ImageFolder("."));
}

}  // namespace
}  // namespace fulgur::test
