// Using a trained model.

#include <set>
#include <thread>

#include "support/checks.h"
#include "support/scripted.h"
#include "support/solver.h"

namespace fulgur::test {
namespace {

class CLoaded : public Solver {
 protected:
  static fulgur_trainer load(const std::filesystem::path& path) {
    fulgur_trainer handle = 0;
    EXPECT_EQ(outcome_of(fulgur_load(&handle, path.c_str())), "ok");
    return handle;
  }

  static std::string refusal_to_load(const std::filesystem::path& path) {
    fulgur_trainer handle = 1;
    std::string outcome = outcome_of(fulgur_load(&handle, path.c_str()));
    EXPECT_EQ(handle, 0);
    return outcome;
  }

  static std::string vjp(fulgur_trainer handle, const torch::Tensor& x, const torch::Tensor& dy,
                         const torch::Tensor& dx) {
    const std::array arrays{array_of(x), array_of(dy), array_of(dx)};
    return outcome_of(fulgur_vjp(handle, arrays.data(), 1, &arrays[1], 1, &arrays[2], 1));
  }

  static torch::Tensor predicted(fulgur_trainer handle, const torch::Tensor& x) {
    torch::Tensor y = torch::zeros({x.size(0), 2}, x.scalar_type());
    EXPECT_EQ(call(fulgur_predict, handle, {x}, {y}), "ok");
    return y;
  }
};

TEST_F(CLoaded, ARunPredictsAsItsTrainerDidWhereverItIs) {
  std::filesystem::create_directories(root);
  std::filesystem::copy(net(), root / "net.pt2");
  for (const char* options : {"loss: mse_loss, path: net.pt2", "mlp: [8]"}) {
    const std::filesystem::path earlier = std::filesystem::current_path();
    std::filesystem::current_path(root);
    std::filesystem::remove_all("fulgur_logs");
    model = options;
    const torch::Tensor expected = torch::tensor(result_after(3, create(config()))).view({5, 2});
    std::filesystem::current_path(earlier);
    std::filesystem::rename(root, scratch / "moved");
    const std::filesystem::path run = scratch / "moved/fulgur_logs/version_0";
    for (const auto& path : {run, run / "checkpoints/epoch=0-step=3.ckpt"}) {
      const fulgur_trainer loaded = load(path);
      for (int call = 0; call < 8; ++call) EXPECT_TRUE(predicted(loaded, input_at(100)).allclose(expected, 1e-5, 1e-6));
      EXPECT_EQ(predicted(loaded, input_at(0).slice(0, 0, 0)).size(0), 0);
      destroy(loaded);
    }
    std::filesystem::rename(scratch / "moved", root);
  }
}

TEST_F(CLoaded, ReplaysGiveTheBitsOfTheFirstCallOnAnyThread) {
  for (const char* file : {"net.pt2", "traced.pt", "scripted.pt"}) {
    const fulgur_trainer loaded = load(net().parent_path() / file);
    Tensors inputs;
    Tensors expected;
    for (std::int64_t i = 0; i < 6; ++i) {
      const torch::Tensor rows = input_at(i).slice(0, i % 3);
      inputs.push_back(i < 3 ? rows : rows.to(at::kDouble).t().contiguous().t());
      expected.push_back(predicted(loaded, inputs.back()));
    }
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::size_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (std::size_t i = thread; i < 200; ++i) {
          const torch::Tensor& x = inputs[i % inputs.size()];
          EXPECT_TRUE(predicted(loaded, x.clone()).equal(expected[i % inputs.size()]));
        }
      });
    }
    threads.clear();
    std::thread([&] { destroy(loaded); }).join();
  }
}

TEST_F(CLoaded, ReplaysFollowValuesAndNoiseIsNew) {
  const fulgur_trainer branching = load(scripted(
      scratch / "if.pt", "def forward(self, x):\n  return x[:, :2] * self.w if bool(x.sum() > 0) else x[:, 2:4]"));
  const fulgur_trainer noisy =
      load(scripted(scratch / "noisy.pt", "def forward(self, x):\n  return torch.randn_like(x[:, :2])"));
  std::set<std::vector<float>> seen;
  for (int call = 0; call < 20; ++call) {
    const torch::Tensor x = input_at(call) + (call < 10 ? 2 : -2);
    EXPECT_TRUE(predicted(branching, x).equal(call < 10 ? x.slice(1, 0, 2) : x.slice(1, 2, 4)));
    seen.insert(numbers_in(predicted(noisy, x)));
  }
  EXPECT_EQ(seen.size(), 20);
  destroy(branching);
  destroy(noisy);
}

TEST_F(CLoaded, AnyThreadPredictsWithATrainerAndSeesWholeSteps) {
  std::set<std::vector<float>> of_steps;
  const fulgur_trainer alone = create(config());
  for (std::int64_t step = 0; step <= 30; ++step) train_until(alone, step), of_steps.insert(probe(alone));
  const auto expected = result_after(30, alone);

  const fulgur_trainer trainer = create(config());
  std::vector<std::jthread> threads;
  threads.reserve(2);
  for (int thread = 0; thread < 2; ++thread) {
    threads.emplace_back([&](const std::stop_token& stop) {
      for (int call = 0; call < 10 || !stop.stop_requested(); ++call) EXPECT_TRUE(of_steps.contains(probe(trainer)));
    });
  }
  train_until(trainer, 30);
  threads.clear();
  EXPECT_EQ(result_after(30, trainer), expected);
}

TEST_F(CLoaded, DerivativesAreThoseOfThePredictionInTheSolversUnits) {
  model = "mlp: [8]";
  const auto physical = [](std::int64_t step) { return 290 + 10 * input_at(step).to(at::kDouble); };
  const fulgur_trainer trainer = create(config("precision: 64-true"));
  for (int step = 0; step < 5; ++step)
    EXPECT_EQ(call(fulgur_train, trainer, {physical(step)}, {1e3 * target_at(step)}), "ok");
  EXPECT_EQ(outcome_of(fulgur_save(trainer, (scratch / "a.ckpt").c_str())), "ok");
  const fulgur_trainer loaded = load(scratch / "a.ckpt");
  const torch::Tensor x = physical(9);
  const torch::Tensor dy = target_at(3).to(at::kDouble);
  const torch::Tensor direction = input_at(4).to(at::kDouble);
  const torch::Tensor change = predicted(trainer, x + 1e-4 * direction) - predicted(trainer, x - 1e-4 * direction);
  for (const fulgur_trainer handle : {trainer, loaded}) {
    const torch::Tensor dx = torch::zeros_like(x);
    EXPECT_EQ(vjp(handle, x, dy, dx), "ok");
    EXPECT_NEAR((dx * direction).sum().item<double>() / (change * dy / 2e-4).sum().item<double>(), 1, 1e-6);
    EXPECT_THAT(vjp(handle, x, dx, dx), HasSubstr("output gradient 1 has the shape [5, 6]"));
    EXPECT_THAT(vjp(handle, x, dy, dy), HasSubstr("input gradient 1 has the shape [5, 2]"));
    destroy(handle);
  }
}

TEST_F(CLoaded, SaysWhatIsWrongWithAPathOrAHandle) {
  EXPECT_THAT(refusal_to_load(scratch / "absent.pt2"), HasSubstr("absent.pt2"));
  EXPECT_THAT(refusal_to_load(scratch.path()), HasSubstr("no model's file, checkpoint or run's folder"));
  EXPECT_THAT(refusal_to_load(config()), HasSubstr("config.yaml"));
  std::filesystem::copy(net(), scratch / "gone.pt2");
  model = "loss: mse_loss, path: " + (scratch / "gone.pt2").string();
  result_after(1, create(config()));
  std::filesystem::remove(scratch / "gone.pt2");
  EXPECT_THAT(refusal_to_load(root / "fulgur_logs/version_0"), AllOf(HasSubstr("gone.pt2"), HasSubstr("is not there")));

  const fulgur_trainer loaded = load(net());
  EXPECT_THAT(call(fulgur_train, loaded, {input_at(0)}, {target_at(0)}), HasSubstr("only predicts"));
  EXPECT_THAT(call(fulgur_predict, loaded, {target_at(0)}, {target_at(0)}), HasSubstr("[5, 2]"));
  destroy(loaded);
  EXPECT_THAT(call(fulgur_predict, loaded, {input_at(0)}, {target_at(0)}), HasSubstr("has been destroyed"));
}

TEST_F(CLoaded, APredictorDoesTheSameInCpp) {
  const at::Device device = test_accelerator().name() == "cuda" ? at::Device(at::kCUDA, 0) : at::kCPU;
  const Predictor predictor(net(), {.device = device});
  const auto bare = load_model(net());
  bare->eval();
  const torch::Tensor x = input_at(0).requires_grad_();
  const torch::Tensor expected = bare->forward(x);
  Tensors kept;
  for (int call = 0; call < 8; ++call) kept.push_back(predictor(input_at(call == 6 ? 0 : call)).cpu());
  EXPECT_TRUE(kept[6].allclose(expected, 1e-5, 1e-6));
  EXPECT_TRUE(predictor.vjp({x}, {target_at(0)})
                  .front()
                  .allclose(torch::autograd::grad({expected}, {x}, {target_at(0)}).front(), 1e-5, 1e-6));

  const auto noisy = scripted(scratch / "noisy.pt", "def forward(self, x):\n  return torch.randn_like(x)");
  const auto draw = [&](std::optional<std::uint64_t> seed) { return Predictor(noisy, {.seed = seed})(x); };
  EXPECT_TRUE(draw(1).equal(draw(1)));
  EXPECT_FALSE(draw({}).equal(draw({})));
}

}  // namespace
}  // namespace fulgur::test
