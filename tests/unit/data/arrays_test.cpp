#include "state/dtypes.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

/// The start of an .npy file, whose numbers begin `excess` bytes after a multiple of 64.
std::string npy_header(const std::string& type, const std::string& shape, bool fortran = false, int excess = 0) {
  std::string dict =
      "{'descr': '" + type + "', 'fortran_order': " + (fortran ? "True" : "False") + ", 'shape': " + shape + "}";
  dict.resize(117 + excess, ' ');
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(dict.size() + 1) + '\0' + dict + '\n';
}

std::string npy_of_six() { return npy_header("<f4", "(2, 3)") + std::string(detail::bytes_of(numbers(6))); }

std::int64_t private_bytes() {
  const std::string status = read_file("/proc/self/status");
  return 1024 * std::stoll(status.substr(status.find("RssAnon:") + 8));
}

TEST(Arrays, OutliveTheirFileAndLeaveItUnchanged) {
  const Scratch scratch;
  write_file(scratch / "x.npy", npy_of_six());
  save_file(State::Dict{{"x", numbers(6).view({2, 3})}}, scratch / "x.safetensors");
  for (const auto& path : {scratch / "x.npy", scratch / "x.safetensors"}) {
    const std::string before = read_file(path);
    const torch::Tensor row = load_arrays(path).at("x")[1];
    row.add_(10);
    EXPECT_EQ(read_file(path), before);
    std::filesystem::remove(path);
    EXPECT_THAT(values(row), ElementsAre(13, 14, 15));
  }
}

TEST(Arrays, OfTenGigabytesTrainInLittlePrivateMemory) {
  for (const auto& [fortran, excess] : {std::pair(false, 0), {false, 1}, {true, 1}}) {
    const Scratch scratch;
    const std::string header = npy_header("<f4", "(2500000, 1000)", fortran, excess);
    write_file(scratch / "x.npy", header);
    // The file is sparse, and takes no room on the disk.
    std::filesystem::resize_file(scratch / "x.npy", header.size() + 10'000'000'000);
    const std::int64_t before = private_bytes();
    Probe model;
    std::int64_t most = 0;
    model.in_training = [&](const torch::Tensor&, const Step&) { most = std::max(most, private_bytes()); };
    const torch::Tensor x = load_arrays(scratch / "x.npy").at("x").unsqueeze(2);
    Trainer(quiet({.max_steps = 3})).fit(model, DataLoader<torch::Tensor>(x, {.batch_size = 32, .shuffle = !fortran}));
    EXPECT_GT(most, 0);
    EXPECT_LT(most - before, 200'000'000);
  }
}

TEST(Arrays, AtAnOddByteAreAlignedIfSmallAndWorkIfLarge) {
  const Scratch scratch;
  const auto load = [&](std::int64_t rows) {
    const torch::Tensor x = torch::arange(rows * 100, torch::kInt).remainder(7).to(torch::kFloat).view({rows, 100});
    write_file(scratch / "x.npy",
               npy_header("<f4", "(" + std::to_string(rows) + ", 100)", false, 1).append(detail::bytes_of(x)));
    return std::pair(x, load_arrays(scratch / "x.npy").at("x"));
  };
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(load(3).second.data_ptr()) % 4, 0);
  const auto [x, mapped] = load(170'000);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(mapped.data_ptr()) % 4, 1);
  EXPECT_TRUE(mapped.sum(0).equal(x.sum(0)));
  EXPECT_TRUE(mapped.matmul(x[0]).equal(x.matmul(x[0])));
}

TEST(Arrays, OfUnsignedTokensMakeBatches) {
  const Scratch scratch;
  const torch::Tensor tokens = torch::arange(600'000).remainder(50'000).view({600, 1000});
  write_file(scratch / "x.npy", npy_header("<u2", "(600, 1000)").append(detail::bytes_of(tokens.to(torch::kUInt16))));
  const DataLoader<torch::Tensor> loader(load_arrays(scratch / "x.npy").at("x"), {.batch_size = 600});
  for (const torch::Tensor& batch : loader.epoch(0)) EXPECT_TRUE(batch.to(torch::kLong).equal(tokens));
}

TEST(Arrays, NameWhatIsWrong) {
  const Scratch scratch;
  const auto load = [&](const std::string& content) {
    write_file(scratch / "x.npy", content);
    load_arrays(scratch / "x.npy");
  };
  const std::string whole = npy_of_six();
  for (std::size_t size = 0; size < whole.size(); ++size) EXPECT_ERROR("x.npy\": it", load(whole.substr(0, size)));
  EXPECT_ERROR("several arrays", load(whole + whole));
  EXPECT_ERROR("not a file of numpy.save", load("1,2,3\n"));
  EXPECT_ERROR("header is damaged", load(npy_header("<f4", "(-1,)")));
  EXPECT_ERROR("header is damaged", load(npy_header("<f4", "(4294967296, 4294967296)")));
  EXPECT_ERROR("truncated", load(npy_header("<f4", "(1000000000000,)")));
  EXPECT_ERROR("no array of numbers", load(npy_header("|S2", "(1,)") + "ab"));
  load(whole);
  EXPECT_ERROR("has no array \"y\". It has: x.", load_arrays(scratch.path(), {"y"}));
  EXPECT_ERROR("holds numbers", load_strings(scratch.path(), "x"));
  EXPECT_ERROR("No such file", load_arrays(scratch / "none.npz"));
}

}  // namespace
}  // namespace fulgur::test
