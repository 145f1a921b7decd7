// Files that neither Python's torch.save nor one safetensors writer made.
#include <torch/script.h>

#include "formats/zip.h"
#include "state/formats.h"
#include "state/tree.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

namespace nn = torch::nn;
using torch::Tensor;
using namespace std::string_literals;

/// Its head is tied to its embedding.
struct TiedNet : Probe {
  TiedNet() { head->register_parameter("weight", embedding->weight); }

  nn::Embedding embedding = register_module("embedding", nn::Embedding(5, 3));
  nn::Sequential body = register_module("body", nn::Sequential(nn::Linear(3, 3), nn::ReLU(), nn::BatchNorm1d(3)));
  std::shared_ptr<nn::Module> head = register_module("head", std::make_shared<nn::Module>());
};

std::map<std::string, std::vector<double>> values_by_path(const State& state) {
  std::map<std::string, std::vector<double>> all;
  detail::for_each_tensor(state, [&](const std::string& path, const Tensor& tensor) { all[path] = values(tensor); });
  return all;
}

class OtherFiles : public ::testing::Test {
 protected:
  State load_bytes(const std::string& bytes) {
    write_file(folder / "file", bytes);
    return load_file(folder / "file");
  }

  State pickled(const c10::IValue& value) {
    const std::vector<char> bytes = torch::pickle_save(value);
    return load_bytes({bytes.begin(), bytes.end()});
  }

  /// Saves the saved net in two shards, and returns their index.
  std::filesystem::path save_shards(const std::string& second = "b.safetensors") {
    std::array<State::Dict, 2> shards;
    std::string map;
    const State weights = state_dict(*saved);
    for (const auto& [key, tensor] : weights.entries()) {
      const bool is_first = key.as<std::string>().starts_with("body");
      shards[is_first ? 0 : 1].emplace_back(key, tensor);
      map += c10::str(map.empty() ? "" : ",", '"', key.as<std::string>(), R"(":")", is_first ? "a.safetensors" : second,
                      '"');
    }
    save_file(shards[0], folder / "model/a.safetensors");
    save_file(shards[1], folder / "model/b.safetensors");
    const std::filesystem::path index = folder / "model/model.safetensors.index.json";
    write_file(index, R"({"metadata": {"total_size": 1}, "weight_map": {)" + map + "}}");
    return index;
  }

  void expect_loads_as_weights(const std::filesystem::path& path) {
    TiedNet other;
    Trainer(quiet()).validate(other, numbers_loader(1), {.verbose = false, .weights_path = path});
    EXPECT_EQ(values_by_path(state_dict(other)), values_by_path(state_dict(*saved)));
  }

  Scratch folder;
  std::shared_ptr<TiedNet> saved = std::make_shared<TiedNet>();
};

TEST_F(OtherFiles, PickleSaveGivesItsContainers) {
  c10::Dict<std::string, Tensor> weights;
  weights.insert("w", numbers(2));
  const State state = pickled(c10::ivalue::Tuple::create(
      {weights, std::vector{numbers(1), numbers(3)}, std::vector<std::int64_t>{1, 2}, std::vector{0.5},
       c10::List<bool>({true}), c10::List<std::string>({"é"}), torch::eye(2).to_sparse()}));
  const State::List& items = state.items();
  EXPECT_THAT(values(items[0].at("w").as<Tensor>()), ElementsAre(0, 1));
  EXPECT_THAT(values(items[1].items()[1].as<Tensor>()), ElementsAre(0, 1, 2));
  EXPECT_THAT(items[2].as<std::vector<int>>(), ElementsAre(1, 2));
  EXPECT_THAT(items[3].as<std::vector<double>>(), ElementsAre(0.5));
  EXPECT_TRUE(items[4].items().at(0).as<bool>());
  EXPECT_THAT(items[5].as<std::vector<std::string>>(), ElementsAre("é"));
  EXPECT_THAT(values(items[6].as<Tensor>().to_dense()), ElementsAre(1, 0, 0, 1));
  const Tensor conjugate = torch::randn({2}, torch::kComplexFloat).conj();
  EXPECT_TRUE(pickled(conjugate).as<Tensor>().equal(conjugate));
}

TEST_F(OtherFiles, TorchSaveOfAModuleGivesItsStateDict) {
  torch::save(saved, folder / "net.pt");
  const State loaded = load_file(folder / "net.pt");
  EXPECT_EQ(values_by_path(loaded), values_by_path(state_dict(*saved)));
  EXPECT_TRUE(loaded.at("head.weight").as<Tensor>().is_alias_of(loaded.at("embedding.weight").as<Tensor>()));
  expect_loads_as_weights(folder / "net.pt");
}

TEST_F(OtherFiles, TorchSaveOfTensorsNumbersThem) {
  torch::save(numbers(2), folder / "one.pt");
  EXPECT_THAT(values_by_path(load_file(folder / "one.pt")), ElementsAre(Pair("0", ElementsAre(0, 1))));
  torch::save(std::vector{numbers(1), numbers(2)}, folder / "two.pt");
  EXPECT_THAT(values_by_path(load_file(folder / "two.pt")),
              ElementsAre(Pair("0", ElementsAre(0)), Pair("1", ElementsAre(0, 1))));
}

TEST_F(OtherFiles, ADamagedTorchSaveLoadsAsItWasOrThrowsAnError) {
  torch::save(saved, folder / "net.pt");
  std::string bytes = read_file(folder / "net.pt");
  const auto expected = values_by_path(state_dict(*saved));
  for (std::size_t place = 0; place < bytes.size(); place += 11) {
    bytes[place] ^= 4;
    std::istringstream stream(bytes);
    detail::Input input(stream);
    error_of([&] { EXPECT_EQ(values_by_path(detail::read_state(input)), expected) << place; });
    bytes[place] ^= 4;
  }
}

TEST_F(OtherFiles, TorchScriptWithCodeIsAModel) {
  torch::jit::Module script("Doubler");
  script.register_parameter("w", numbers(1), false);
  script.define("def forward(self, x):\n  return x * self.w\n");
  script.save(folder / "script.pt");
  EXPECT_ERROR("a TorchScript program. Load it as a model with fulgur::load_model", load_file(folder / "script.pt"));
}

// `make interop` tries files that the real programs wrote.
TEST_F(OtherFiles, AKnownFormatIsNamed) {
  const std::string rest(40, 'x');
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\xEF\xBB\xBF\r\n<!DOCTYPE html>", "an HTML page"},
      {"<?xml version", "XML"},
      {"\x89HDF\r\n\x1A\n", "HDF5"},
      {"GGUF\3\0\0\0{"s, "a GGUF model"},
      {"\x1C\0\0\0TFL3"s, "TensorFlow Lite"},
      {"\x93NUMPY\1\0"s, "fulgur::load_arrays"},
      {"\x08\x0A\x12\x07pytorch", "an ONNX model"},
      {"\x82\xA6params", "Flax"},
      {"\x1F\x8B\x08", "gzip"},
      {"\x80\x04\x95", "a plain pickle"}};
  for (const auto& known : cases)
    EXPECT_THAT(error_of([&] { load_bytes(known.first + rest); }),
                AllOf(HasSubstr(known.second), Not(HasSubstr("damaged"))));
  EXPECT_ERROR(R"(JSON without a "weight_map")", load_bytes(R"({"meta":{"layers": 2}})"));

  for (const auto& known : {std::pair("archive_format", "fulgur::load_model"), {"x.npy", "(.npz)"}, {"a", "Unpack"}}) {
    std::string bytes;
    detail::ZipWriter zip([&](std::string_view part) { bytes += part; });
    zip.add(known.first, "x");
    zip.finish();
    EXPECT_ERROR(known.second, load_bytes(bytes));
  }
}

TEST_F(OtherFiles, SafetensorsMayBeginLikeAnotherFormat) {
  for (const std::uint64_t length : {0x7BU, 0x280U, 0x4B50U, 0x8B1FU}) {
    std::string bytes;
    detail::append_bytes(bytes, length);
    EXPECT_THAT(load_bytes(bytes + "{}" + std::string(length - 2, ' ')).entries(), IsEmpty());
  }
}

TEST_F(OtherFiles, ShardsLoadByTheirIndexOrFolder) {
  const std::filesystem::path index = save_shards();
  EXPECT_EQ(values_by_path(load_file(index)), values_by_path(state_dict(*saved)));
  expect_loads_as_weights(folder / "model");
  write_file(index, "\xEF\xBB\xBF\r\n" + read_file(index));
  std::filesystem::rename(index, folder / "model/model.safetensors.fp16.index.json");
  expect_loads_as_weights(folder / "model/");

  save_file(state_dict(*saved), folder / "whole/model.safetensors");
  expect_loads_as_weights(folder / "whole");
}

TEST_F(OtherFiles, WhatShardsLackIsNamed) {
  const std::filesystem::path index = save_shards();
  const std::filesystem::path shard = folder / "model/b.safetensors";
  State rest = load_file(shard);
  rest.erase("layer.bias");
  save_file(rest, shard);
  EXPECT_ERROR(R"(its shard "b.safetensors" lacks "layer.bias")", load_file(index));
  write_file(shard, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_ERROR(R"(its shard "b.safetensors": it is a Git LFS pointer)", load_file(index));
  std::filesystem::remove(shard);
  EXPECT_ERROR(R"(its shard "b.safetensors" is missing)", load_file(folder / "model"));
  EXPECT_ERROR("it is JSON", load_file(save_shards("model.safetensors.index.json")));
}

TEST_F(OtherFiles, AShardsNameStaysInItsFolder) {
  for (const std::string& name : {"../model/b.safetensors"s, (folder / "model/b.safetensors").string(), ""s})
    EXPECT_ERROR("not a file within its folder", load_file(save_shards(name)));
}

TEST_F(OtherFiles, ATiedWeightCanBeWrittenOnce) {
  const std::filesystem::path path = folder / "net.safetensors";
  State weights = state_dict(*saved);
  save_file(weights, path);
  EXPECT_NE(load_file(path).find("head.weight"), nullptr);
  save_file(weights, path, {.tied_once = true});
  EXPECT_EQ(load_file(path).find("head.weight"), nullptr);
  expect_loads_as_weights(path);

  const Tensor square = torch::randn({2, 2});
  save_file(State::Dict{{"a", torch::ones({0})}, {"b", torch::ones({0})}, {"c", square}, {"d", square.t()}}, path,
            {.tied_once = true});
  EXPECT_EQ(load_file(path).entries().size(), 4);
}

TEST_F(OtherFiles, WeightsThatShareTheirDataAreTiedToo) {
  const auto make = [] {
    nn::Sequential net(nn::Linear(2, 2), nn::Linear(2, 2));
    net->parameters()[2].set_data(net->parameters()[0]);
    return net;
  };
  const nn::Sequential first = make();
  nn::Sequential second = make();
  save_file(state_dict(*first), folder / "net.safetensors", {.tied_once = true});
  load_state_dict(*second, load_file(folder / "net.safetensors"));
  EXPECT_EQ(values_by_path(state_dict(*second)), values_by_path(state_dict(*first)));
  EXPECT_ERROR("Missing keys: 1.weight", load_state_dict(*nn::Sequential(nn::Linear(2, 2), nn::Linear(2, 2)),
                                                         load_file(folder / "net.safetensors")));
}

}  // namespace
}  // namespace fulgur::test
