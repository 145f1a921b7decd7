#include <sys/mman.h>

#include "support/solver.h"

namespace fulgur::test {
namespace {

using testing::HasSubstr;
using CArrays = Solver;

TEST_F(CArrays, GiveTheSameInEitherOrderAndWithGaps) {
  const fulgur_trainer trainer = create(config());
  const torch::Tensor expected = torch::tensor(probe(trainer)).view({5, 2});

  const torch::Tensor columns = input_at(100).t().contiguous();
  const torch::Tensor written = torch::zeros({2, 5});
  const fulgur_array input{columns.data_ptr(), FULGUR_FLOAT32, 2, {5, 6}, {}, FULGUR_FORTRAN_ORDER, 0};
  const fulgur_array output{written.data_ptr(), FULGUR_FLOAT32, 2, {5, 2}, {}, FULGUR_FORTRAN_ORDER, 0};
  EXPECT_EQ(outcome_of(fulgur_predict(trainer, &input, 1, &output, 1)), "ok");
  EXPECT_TRUE(written.t().allclose(expected, 1e-5, 1e-6));

  const auto interior = [](const torch::Tensor& haloed) { return haloed.slice(0, 1, -1).slice(1, 1, -1); };
  const auto with_halo = [](const torch::Tensor& inner) { return at::constant_pad_nd(inner, {1, 1, 1, 1}, 9); };
  const torch::Tensor haloed = with_halo(torch::zeros({5, 2}, at::kDouble));
  EXPECT_EQ(call(fulgur_predict, trainer, {interior(with_halo(input_at(100).to(at::kDouble)))}, {interior(haloed)}),
            "ok");
  EXPECT_TRUE(haloed.to(at::kFloat).allclose(with_halo(expected), 1e-5, 1e-6));
  destroy(trainer);
}

TEST_F(CArrays, AreNotCopied) {
  if (test_accelerator().name() != "cpu") GTEST_SKIP() << "A device needs a copy.";
  torch::nn::Linear layer(6, 2);
  export_torchscript(*layer, scratch / "clears.pt", [&](const auto& x) { return layer(x.relu_()); }, input_at(0));
  model = "loss: mse_loss, path: " + (scratch / "clears.pt").string();
  const fulgur_trainer trainer = create(config());
  for (auto* const function : {fulgur_train, fulgur_predict}) {
    const torch::Tensor input = input_at(0).t().contiguous().t();
    EXPECT_EQ(call(function, trainer, {input}, {target_at(0)}), "ok");
    EXPECT_TRUE(input.equal(input_at(0).relu()));
  }
  destroy(trainer);
}

TEST_F(CArrays, AreNotKeptByCaptureLogsOrABackgroundSave) {
  const auto expected = result_after(12, create(config()));
  const fulgur_trainer trainer =
      create(config("capture: true, log_every_n_steps: 1, save_in_background: true, callbacks: "
                    "[{class_path: ModelCheckpoint, init_args: {every_n_train_steps: 1}}]"));
  constexpr std::size_t page = 1U << 16U;
  auto* const pages =
      static_cast<char*>(::mmap(nullptr, 12 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (int step = 0; step < 12; ++step) {
    char* const own = pages + step * page;
    const torch::Tensor input = torch::from_blob(own, {5, 6}).copy_(input_at(step));
    const torch::Tensor target = torch::from_blob(own + page / 2, {5, 2}).copy_(target_at(step));
    ASSERT_EQ(call(fulgur_train, trainer, {input}, {target}), "ok");
    ASSERT_EQ(::mprotect(own, page, PROT_NONE), 0);
  }
  EXPECT_EQ(result_after(12, trainer), expected);
  ::munmap(pages, 12 * page);
}

TEST_F(CArrays, MayBeOnTheDeviceAndChangedAtOnceOnAnotherStream) {
  if (test_accelerator().name() != "cuda") GTEST_SKIP() << "It needs a GPU.";
  const auto expected = result_after(4, create(config()));
  const c10::impl::VirtualGuardImpl gpu(at::kCUDA);
  const c10::Stream hosts = gpu.getStreamFromGlobalPool({at::kCUDA, 0});
  const auto on_hosts_stream = [&](const auto& code) {
    const c10::StreamGuard current(hosts);
    code();
    hosts.synchronize();
  };
  Tensors arrays;
  on_hosts_stream([&] { arrays = {input_at(0).cuda(), target_at(0).cuda()}; });

  const fulgur_trainer trainer = create(config());
  for (const int step : {0, 1, 2, 3, 100}) {
    on_hosts_stream([&] {
      arrays[0].copy_(input_at(step));
      arrays[1].copy_(target_at(step));
    });
    EXPECT_EQ(call(step < 100 ? fulgur_train : fulgur_predict, trainer, {arrays[0]}, {arrays[1]}), "ok");
  }
  on_hosts_stream([&] { EXPECT_EQ(numbers_in(arrays[1]), expected); });
  destroy(trainer);
}

TEST_F(CArrays, HoldClassesAsIntegersOfEitherWidth) {
  model = "loss: cross_entropy, path: " + net().string();
  const auto result_with = [&](at::ScalarType type) {
    const fulgur_trainer trainer = create(config());
    EXPECT_EQ(call(fulgur_train, trainer, {input_at(0)}, {torch::tensor({0, 1, 1, 0, 1}, type)}), "ok");
    return result_after(1, trainer);
  };
  EXPECT_EQ(result_with(at::kInt), result_with(at::kLong));
}

TEST_F(CArrays, ThatAreWrongAreRefusedAndHarmNoLaterPrediction) {
  const std::vector<std::pair<void (*)(fulgur_array&), std::string>> mistakes{
      {[](fulgur_array& array) { array.data = nullptr; }, " 1 is a null pointer"},
      {[](fulgur_array& array) { array.data = static_cast<char*>(array.data) + 1; }, "no multiple of 4"},
      {[](fulgur_array& array) { array.type = 0; }, "has the type 0"},
      {[](fulgur_array& array) { array.type = 5; }, "has the type 5"},
      {[](fulgur_array& array) { array.rank = -1; }, "has the rank -1"},
      {[](fulgur_array& array) { array.rank = 8; }, "has the rank 8"},
      {[](fulgur_array& array) { array.rank = 3; }, ", 0]. Give it at least one element"},
      {[](fulgur_array& array) { array.shape[0] = -5; }, "has the shape [-5, "},
      {[](fulgur_array& array) { array.shape[0] = INT64_MAX; }, "which no memory holds"},
      {[](fulgur_array& array) { array.shape[1] = 1; }, "[5, 1]"},
      {[](fulgur_array& array) { array.strides[0] = INT64_MIN; }, "which no memory holds"},
      {[](fulgur_array& array) { array.strides[0] = 24; }, "the strides [24, 0]"},
      {[](fulgur_array& array) { array.strides[0] = array.strides[1] = 1; }, "number of bytes"},
      {[](fulgur_array& array) { array.strides[0] = array.strides[1] = -4; }, "positive"},
      {[](fulgur_array& array) { array.order = 2; }, "has the order 2"},
      {[](fulgur_array& array) { array.on_device = 2; }, "has on_device = 2"}};
  const fulgur_trainer predicting = create(config());
  const auto expected = probe(predicting);
  const Tensors tensors{input_at(0), target_at(0)};
  for (const auto& [spoil, message] : mistakes) {
    for (const int spoilt : {0, 1}) {
      std::array arrays{array_of(tensors[0]), array_of(tensors[1])};
      spoil(arrays[spoilt]);
      EXPECT_THAT(outcome_of(fulgur_predict(predicting, arrays.data(), 1, &arrays[1], 1)), HasSubstr(message));
      EXPECT_THAT(outcome_of(fulgur_train(predicting, arrays.data(), 1, &arrays[1], 1)), HasSubstr(message));
      EXPECT_FALSE(is_done(predicting));
    }
  }
  EXPECT_TRUE(tensors[1].equal(target_at(0)));
  EXPECT_EQ(result_after(0, predicting), expected);
}

TEST_F(CArrays, ThatAreMissingOrTooManyAreRefusedBeforeAnyIsWritten) {
  const fulgur_trainer trainer = create(config());
  const torch::Tensor x = input_at(0);
  const torch::Tensor y = torch::zeros({5, 2});
  const fulgur_array input = array_of(x);
  EXPECT_THAT(outcome_of(fulgur_predict(trainer, &input, 1, nullptr, 1)), HasSubstr("outputs are a null pointer"));
  EXPECT_THAT(outcome_of(fulgur_predict(trainer, &input, 1, &input, -1)), HasSubstr("count of outputs is -1"));
  EXPECT_THAT(call(fulgur_predict, trainer, {}, {y}), HasSubstr("is missing"));
  EXPECT_THAT(call(fulgur_predict, trainer, {x, x}, {y}), HasSubstr("2 inputs"));
  EXPECT_THAT(call(fulgur_predict, trainer, {x}, {}), HasSubstr("0 outputs"));
  EXPECT_THAT(call(fulgur_predict, trainer, {x}, {y, y, y}), HasSubstr("3 outputs, and the model has 2"));
  EXPECT_THAT(call(fulgur_predict, trainer, {x}, {y, y}), HasSubstr("output 2 has the shape [5, 2]"));
  EXPECT_THAT(call(fulgur_predict, trainer, {x}, {y.view({2, 5})}), HasSubstr("the model's has [5, 2]"));
  EXPECT_THAT(call(fulgur_predict, trainer, {x}, {y.to(at::kInt)}), HasSubstr("int32, and the model's is float32"));
  EXPECT_FALSE(y.any().item<bool>());
  EXPECT_THAT(call(fulgur_train, trainer, {x}, {}), HasSubstr("there is no target"));
  destroy(trainer);
}

}  // namespace
}  // namespace fulgur::test
