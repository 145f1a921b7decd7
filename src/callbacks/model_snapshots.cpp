#include <fulgur/callbacks/model_snapshots.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "core/access.h"
#include "core/data_shaped.h"
#include "core/features.h"
#include "device/random_state.h"

namespace fulgur::detail {
namespace {

using ModulePtr = std::shared_ptr<torch::nn::Module>;

std::vector<at::Tensor> weights_of(const torch::nn::Module& module) {
  std::vector<at::Tensor> weights = module.parameters();
  std::ranges::move(module.buffers(), std::back_inserter(weights));
  return weights;
}

/// Returns false, having copied any number, unless the two have the same shapes.
bool copy_weights(const torch::nn::Module& from, const torch::nn::Module& to) {
  const at::NoGradGuard no_grad;
  return std::ranges::equal(weights_of(from), weights_of(to), [](const at::Tensor& source, const at::Tensor& target) {
    if (!source.defined() || !target.defined()) return source.defined() == target.defined();
    return source.sizes() == target.sizes() && target.copy_(source).defined();
  });
}

bool is_finite(const at::Tensor& weight) {
  return !weight.defined() || !weight.is_floating_point() || std::isfinite(weight.sum(at::kFloat).item<double>());
}

}  // namespace

struct AnyModelSnapshots::Shelf {
  std::mutex mutex;
  ModulePtr newest;
  /// One that no thread holds any more, to be filled again.
  ModulePtr spare;
};

AnyModelSnapshots::AnyModelSnapshots(Make make, ModelSnapshotsOptions options)
    : make_(std::move(make)), options_(options), shelf_(std::make_shared<Shelf>()) {
  require_at_least("ModelSnapshots", "every_n_train_steps", options.every_n_train_steps, 1);
}

ModulePtr AnyModelSnapshots::newest_module() const {
  const std::scoped_lock lock(shelf_->mutex);
  return shelf_->newest;
}

void AnyModelSnapshots::on_train_start(Context& context, const Event&) {
  Features(context).check(Feature::Snapshot);
  publish(context);
}

void AnyModelSnapshots::on_train_batch_end(Context& context, const Event&) {
  if (context.global_step() - published_step_ >= options_.every_n_train_steps) publish(context);
}

void AnyModelSnapshots::on_fit_end(Context& context, const Event&) { publish(context); }

void AnyModelSnapshots::publish(Context& context) {
  published_step_ = context.global_step();
  const auto exchange = [&](ModulePtr Shelf::* place, ModulePtr other) {
    const std::scoped_lock lock(shelf_->mutex);
    return std::exchange((*shelf_).*place, std::move(other));
  };
  ModulePtr model = exchange(&Shelf::spare, nullptr);
  if (!model || !copy_weights(context.module(), *model)) {
    const IsolatedRandomState isolated(context.device());
    model = make_();
    require(model != nullptr && model.get() != &context.module(),
            "ModelSnapshots: its function must make a new model at each call.");
    const State weights = fulgur::state_dict(context.module());
    auto* const own = dynamic_cast<ModuleBase*>(model.get());
    if (DataShaped* shaped = own ? ModuleAccess::data_shaped(*own) : nullptr) shaped->take_shapes(weights, context);
    fulgur::load_state_dict(*model, weights);
    model->eval();
    for (const at::Tensor& parameter : model->parameters()) {
      if (parameter.defined()) parameter.set_requires_grad(false);
    }
  }
  if (!std::ranges::all_of(model->parameters(), is_finite)) return static_cast<void>(exchange(&Shelf::spare, model));
  const auto give_back = [model, shelf = std::weak_ptr(shelf_)](torch::nn::Module*) mutable {
    const std::shared_ptr<Shelf> still = shelf.lock();
    if (!still) return;
    const std::scoped_lock lock(still->mutex);
    std::swap(still->spare, model);
  };
  exchange(&Shelf::newest, ModulePtr(model.get(), give_back));
}

}  // namespace fulgur::detail
