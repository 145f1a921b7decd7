#include <random>

#include "formats/zip.h"
#include "state/formats.h"
#include "state/tree.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
using namespace std::string_literals;

std::filesystem::path python_files() { return FULGUR_TESTS "/unit/state/files"; }

State parse(const std::string& bytes) {
  std::istringstream stream(bytes);
  detail::Input input(stream);
  return detail::read_state(input);
}

/// An archive with `program` as its pickle, and a storage "0" of one float.
std::string archive(const std::string& program) {
  std::string bytes;
  detail::ZipWriter zip([&](std::string_view part) { bytes += part; });
  zip.add("data.pkl", "\x80\x02" + program + '.');
  zip.add("data/0", std::string(4, '\0'));
  zip.finish();
  return bytes;
}

std::string tensor_program(std::string_view elements, std::string_view size, std::string_view stride) {
  return c10::str("ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nL", elements,
                  "\ntQK\0(L"s, size, "\nt(L", stride, "\nt\x89NtR");
}

std::string safetensors(const std::string& header, const std::string& data = {}) {
  std::string bytes;
  detail::append_bytes(bytes, std::uint64_t{header.size()});
  return bytes + header + data;
}

std::string repeated(std::string_view part, int times) {
  std::string all;
  while (times-- > 0) all += part;
  return all;
}

class Files : public ::testing::Test {
 protected:
  State round_trip(const State& state, const char* name = "file.pt") {
    save_file(state, folder / name);
    return load_file(folder / name);
  }

  Scratch folder;
};

TEST_F(Files, PlainValuesComeBack) {
  const State state = State::Dict{{"numbers", State::List{0, -1, INT64_MIN, 1.5, true, State()}},
                                  {7, State::Tuple{{"é", State::Bytes{"\0\xFF"s}, "not UTF-8: \xFF"}}},
                                  {"empty", State::Dict()}};
  EXPECT_EQ(round_trip(state).as<Value>(), state.as<Value>());
}

TEST_F(Files, TensorsOfAnyLayoutComeBackInBothFormats) {
  const Tensor base = torch::randn({4, 6});
  const State state = State::Dict{{"transposed", base.t()},
                                  {"gaps", base.slice(1, 1, 6, 2)},
                                  {"expanded", base[0].expand({3, 6})},
                                  {"empty", torch::ones({0, 2})},
                                  {"scalar", torch::tensor(true)},
                                  {"conjugate", torch::randn({2}, torch::kComplexFloat).conj()},
                                  {"unsigned", torch::arange(3).to(torch::kUInt16)}};
  for (const char* name : {"a/file.pt", "b/file.safetensors"}) {
    const State loaded = round_trip(state, name);
    for (const auto& [key, tensor] : state.entries()) {
      EXPECT_TRUE(loaded.at(key.as<std::string>()).as<Tensor>().equal(tensor.as<Tensor>())) << key.as<std::string>();
    }
  }
  EXPECT_TRUE(round_trip(base.to_sparse()).as<Tensor>().to_dense().equal(base));
}

TEST_F(Files, TiedTensorsStayTiedAndAViewLeavesItsStorageBehind) {
  const Tensor large = torch::randn({100'000});
  const Tensor view = large.narrow(0, 50, 10);
  const State::List loaded = round_trip(State::List{view, view}).items();
  EXPECT_TRUE(loaded[0].as<Tensor>().is_alias_of(loaded[1].as<Tensor>()));
  EXPECT_TRUE(loaded[0].as<Tensor>().equal(view));
  EXPECT_LT(std::filesystem::file_size(folder / "file.pt"), 2000);
}

TEST_F(Files, WhatCantBeWrittenLeavesTheEarlierFile) {
  save_file(1, folder / "file.pt");
  EXPECT_ERROR("only Python can write", save_file(State::Opaque{"argparse.Namespace", {}}, folder / "file.pt"));
  EXPECT_EQ(load_file(folder / "file.pt").as<int>(), 1);
  EXPECT_ERROR(R"(safetensors can't hold "epoch")", save_file(State::Dict{{"epoch", 1}}, folder / "file.safetensors"));
}

TEST_F(Files, AFlippedBitOfATensorIsRefusedNamingFileAndRecord) {
  save_file(State::Dict{{"w", torch::full({8}, 'x', torch::kByte)}}, folder / "file.pt");
  std::string bytes = read_file(folder / "file.pt");
  bytes[bytes.find("xxxxxxxx") + 3] ^= 1;
  write_file(folder / "file.pt", bytes);
  EXPECT_THAT(error_of([&] { load_file(folder / "file.pt"); }),
              AllOf(HasSubstr("file.pt"), HasSubstr(R"(checksum of record "data/0")")));
}

TEST_F(Files, NoFlippedBitAnywhereChangesWhatIsLoaded) {
  const Tensor tensor = torch::randn({3});
  save_file(State::Dict{{"w", tensor}, {"step", 12}}, folder / "file.pt");
  std::string bytes = read_file(folder / "file.pt");
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const auto flip = [&] { bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8)); };
    flip();
    State loaded;
    error_of([&] { loaded = parse(bytes); });
    EXPECT_TRUE(loaded.is_null() || (loaded.at("w").as<Tensor>().equal(tensor) && loaded.at("step").as<int>() == 12))
        << bit;
    flip();
  }
}

TEST_F(Files, WhatIsNoSuchFileIsNamed) {
  EXPECT_ERROR("No such file", load_file(folder / "missing.pt"));
  EXPECT_ERROR("it is a folder", load_file(folder.path()));
  EXPECT_ERROR("it is empty", parse(""));
  EXPECT_ERROR(R"(it starts with "a,b\n1,2")", parse("a,b\n1,2"));
}

TEST(Limits, SizesAreCheckedBeforeAnythingIsAllocated) {
  EXPECT_THAT(values(parse(archive(tensor_program("1", "3", "0"))).as<Tensor>()), ElementsAre(0, 0, 0));
  EXPECT_ERROR("wrong size", parse(archive(tensor_program("1000000000000", "1", "1"))));
  EXPECT_ERROR("reaches element 1 ", parse(archive(tensor_program("1", "2", "1"))));
  EXPECT_ERROR("the limit for that", parse(archive(tensor_program("1", "1000000000000", "0"))));
  EXPECT_ERROR("limit of 256 MiB", parse(archive("X\xFF\xFF\xFF\xFF")));
  EXPECT_ERROR("the limit is 16 MiB", parse("\xFF\xFF\xFF\xFF\0\0\0\0{"s));
  EXPECT_ERROR("truncated",
               parse(safetensors(R"({"a":{"dtype":"U8","shape":[999999999999],"data_offsets":[0,999999999999]}})")));
  EXPECT_ERROR("overlap", parse(safetensors(R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                                            R"("b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})",
                                            "x")));
}

TEST(Limits, NestingAndExpansionAreBounded) {
  EXPECT_ERROR("deeper than the limit of 100", parse(archive('N' + repeated("\x85", 100'000))));
  EXPECT_ERROR("expands beyond", parse(archive('N' + repeated("2\x86", 60))));
  EXPECT_ERROR("deeper than 3", parse(safetensors("{\"a\":" + repeated("[", 100'000))));
}

TEST(Pickles, ACallIsWrittenDownAndNotMade) {
  const Scratch folder;
  const State state = parse(archive("cos\nmkdir\n(V" + (folder / "made").string() + "\ntR"));
  EXPECT_EQ(detail::kind_of(state), R"(a Python object of class "os.mkdir")");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

struct PythonSettings {
  std::filesystem::path folder;
  double lr = 0;
  std::map<std::string, int> namespaced;
};

// `make interop` checks many more, against PyTorch itself.
TEST(PythonFiles, LoadWithTheirObjects) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(python_files())) {
    SCOPED_TRACE(file.path());
    const State state = load_file(file.path());
    EXPECT_THAT(values(state.at("weight").as<Tensor>()), ElementsAre(0, 1, 2, 3, 4, 5));
    ++count;
    if (file.path().extension() == ".safetensors") continue;
    const auto settings = state.at("settings").as<PythonSettings>();
    EXPECT_EQ(settings.folder, "/data/é");
    EXPECT_EQ(settings.lr, 0.25);
    EXPECT_THAT(settings.namespaced, ElementsAre(Pair("depth", 3)));
  }
  EXPECT_EQ(count, 5);
}

TEST(PythonFiles, AreRefusedWhereverTheyAreCutOff) {
  for (const auto& file : std::filesystem::directory_iterator(python_files())) {
    const std::string bytes = read_file(file.path());
    for (std::size_t length = 0; length < bytes.size(); length += 7) {
      EXPECT_THROW(parse(bytes.substr(0, length)), Error) << file.path() << " at " << length;
    }
  }
}

TEST(PythonFiles, WithRandomDamageLoadOrThrowAnError) {
  int refused = 0;
  for (const auto& file : std::filesystem::directory_iterator(python_files())) {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
    const std::string whole = read_file(file.path());
    for (int trial = 0; trial < 1000; ++trial) {
      std::string bytes = whole;
      for (auto changes = 1 + random() % 3; changes > 0; --changes)
        bytes[random() % bytes.size()] = static_cast<char>(random());
      try {
        detail::snapshot(parse(bytes));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

struct Net : torch::nn::Module {
  explicit Net(std::int64_t width = 2) : head(register_module("head", torch::nn::Linear(2, width))) {}

  torch::nn::Linear head;
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(2));
  Tensor tied = register_parameter("tied", norm->weight);
};

std::vector<double> contents(const Net& net) {
  return values(torch::nn::utils::parameters_to_vector(net.parameters()));
}

TEST(StateDict, HasPythonsKeysInPythonsOrder) {
  std::vector<std::string> keys;
  detail::for_each_tensor(state_dict(Net()), [&](const std::string& key, const Tensor&) { keys.push_back(key); });
  EXPECT_THAT(keys, ElementsAre("tied", "head.weight", "head.bias", "norm.weight", "norm.bias", "norm.running_mean",
                                "norm.running_var", "norm.num_batches_tracked"));
}

TEST(StateDict, OneErrorListsEverythingAndLeavesTheModelUntouched) {
  Net net;
  const auto before = contents(net);
  State weights = state_dict(Net(3));
  weights.erase("norm.bias");
  weights["extra"] = torch::ones({1});
  weights["tied"] = torch::zeros({2});
  EXPECT_THAT(error_of([&] { load_state_dict(net, weights); }),
              AllOf(HasSubstr("Missing keys: norm.bias"), HasSubstr("Unexpected keys: extra"),
                    HasSubstr("head.weight is [3, 2], but the module's is [2, 2]; head.bias")));
  EXPECT_EQ(contents(net), before);
}

TEST(StateDict, WithoutStrictReturnsTheKeysThatDiffer) {
  Net net;
  const IncompatibleKeys keys =
      load_state_dict(net, State::Dict{{"tied", torch::zeros({2}, torch::kHalf)}, {"x", 1}}, {.strict = false});
  EXPECT_THAT(keys.missing_keys,
              ElementsAre("head.weight", "head.bias", "norm.bias", "norm.running_mean", "norm.running_var"));
  EXPECT_THAT(keys.unexpected_keys, ElementsAre("x"));
  EXPECT_THAT(values(net.norm->weight), ElementsAre(0, 0));
}

TEST(StateDict, CommonMixUpsGetTheirRemedy) {
  Net net;
  EXPECT_ERROR("a whole checkpoint", load_state_dict(net, State::Dict{{"state_dict", state_dict(net)}}));
  EXPECT_ERROR(R"(Remove the prefix "module.")", load_state_dict(net, State::Dict{{"module.tied", net.tied}}));
  EXPECT_ERROR("save model.state_dict()", load_state_dict(net, State::Opaque{"__main__.Net", {}}));
}

}  // namespace
}  // namespace fulgur::test
