// What Fulgur puts into LibTorch for good does nothing outside its scopes, or on other threads.
#include <future>

#include <torch/csrc/autograd/engine.h>
#include <torch/library.h>

#include "libtorch/autograd.h"
#include "libtorch/batch_norm.h"
#include "libtorch/interceptor.h"
#include "libtorch/saved_tensors.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
using torch::autograd::Engine;

auto on_another_thread(const auto& code) { return std::async(std::launch::async, code).get(); }

struct OpNames final : detail::Interceptor {
  void intercept(const detail::OpCall& call) override {
    names.emplace_back(detail::short_name(call.op));
    const Pause pause;
    call.run();
  }

  std::vector<std::string> names;
};

TEST(Interceptor, SeesOnlyItsOwnThreadAndScope) {
  const Tensor x = torch::ones({2});
  const c10::DispatchKeySet keys = c10::impl::tls_local_dispatch_key_set().included_;
  OpNames seen;
  {
    const detail::Interceptor::Scope scope(seen);
    x.neg();
    on_another_thread([&] { x.sin(); });
    on_another_thread([&, inherited = at::ThreadLocalState()] {
      const at::ThreadLocalStateGuard guard(inherited);
      x.cos();
    });
  }
  x.exp();
  EXPECT_THAT(seen.names, ElementsAre("neg"));
  EXPECT_EQ(c10::impl::tls_local_dispatch_key_set().included_, keys);
}

TEST(Interceptor, SeesAnOpThatIsDefinedWithinItsScope) {
  OpNames seen;
  const detail::Interceptor::Scope scope(seen);
  torch::Library library(torch::Library::FRAGMENT, "fulgur_test", std::nullopt, __FILE__, __LINE__);
  library.def("late(Tensor x) -> Tensor").impl("late", torch::dispatch(c10::kCPU, [](const Tensor& x) { return -x; }));
  torch::jit::Stack stack{torch::ones({})};
  c10::Dispatcher::singleton().findSchemaOrThrow("fulgur_test::late", "").callBoxed(stack);
  EXPECT_THAT(seen.names, ElementsAre("ones", "fulgur_test::late"));
}

// The derivative of prod has another formula where LibTorch takes tensors for Python's, or for fake ones.
TEST(Interceptor, LeavesOpsTheirUsualFormulas) {
  const Tensor x = torch::linspace(0.7, 1.3, 99).requires_grad_();
  const auto gradient = [&] { return values(torch::autograd::grad({x.prod()}, {x})[0]); };
  const std::vector<double> usual = gradient();
  OpNames seen;
  const detail::Interceptor::Scope scope(seen);
  EXPECT_EQ(gradient(), usual);
}

TEST(SavedTensorHooks, LeaveTheEngineAsItWasOutsideTheirScopeAndOnOtherThreads) {
  const auto engine = [] { return &Engine::get_default_engine(); };
  const Engine* const usual = engine();
  const Tensor x = torch::ones({}).requires_grad_();
  int packed = 0;
  {
    const detail::SavedTensorHooks hooks([&](const Tensor& saved) {
      ++packed;
      return [kept = saved.detach()] { return kept; };
    });
    x.sin().backward();
    EXPECT_EQ(on_another_thread(engine), usual);
    on_another_thread([&] { x.sin().backward(); });
  }
  EXPECT_EQ(engine(), usual);
  x.sin().backward();
  EXPECT_EQ(packed, 1);
  EXPECT_NEAR(x.grad().item<double>(), 3 * std::cos(1.0), 1e-6);
}

TEST(BatchNormOverride, LeavesTheBitsOfAllOtherNorms) {
  const Tensor x = numbers(12).sin().view({4, 3}).requires_grad_();
  const auto norm = [&](bool training = true) {
    const Tensor mean = torch::zeros({3});
    const Tensor output = torch::batch_norm(x, {}, {}, mean, torch::ones({3}), training, 0.1, 1e-5, false);
    return std::vector{values(output), values(mean), values(torch::autograd::grad({output.exp().sum()}, {x})[0])};
  };
  const auto in_training = norm();
  const auto in_evaluation = norm(false);
  detail::BatchNormOverride::cover(torch::kCPU);
  {
    const detail::BatchNormOverride identity([](const detail::BatchNormCall& call) { return call.input.clone(); });
    EXPECT_EQ(norm().front(), values(x));
    EXPECT_EQ(norm(false), in_evaluation);
    EXPECT_EQ(on_another_thread(norm), in_training);
  }
  EXPECT_EQ(norm(), in_training);
}

TEST(BackwardOnThisThread, PutsTheSettingBack) {
  const auto is_multithreaded = [] { return c10::AutogradState::get_tls_state().get_multithreading_enabled(); };
  {
    const detail::BackwardOnThisThread outer;
    {
      const detail::BackwardOnThisThread inner;
    }
    EXPECT_FALSE(is_multithreaded());
  }
  EXPECT_TRUE(is_multithreaded());
}

}  // namespace
}  // namespace fulgur::test
