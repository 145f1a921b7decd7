#include <fulgur/models/export.h>

#include <sstream>

#include "base/messages.h"
#include "device/random_state.h"
#include "libtorch/models/trace.h"
#include "state/deferred.h"
#include "state/layer_modes.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

/// A batch of another size, from the last sample backwards. Inputs that have no row for each sample stay as they are.
std::vector<at::Tensor> resampled(const std::vector<at::Tensor>& inputs, std::int64_t from, std::int64_t to) {
  std::vector<at::Tensor> batch;
  for (const at::Tensor& input : inputs) {
    const at::Tensor rows = from - 1 - at::arange(to, input.options().dtype(at::kLong)) % from;
    batch.push_back(input.dim() > 0 && input.size(0) == from ? input.index_select(0, rows) : input.clone());
  }
  return batch;
}

void check_file(const std::string& bytes, const TensorFunction& forward, const std::vector<at::Tensor>& batch,
                std::int64_t size, at::Device device) {
  constexpr std::string_view remedy =
      "It keeps every number that C++ computes, except multiples of the batch size. Use tensor ops for them, such as "
      "mean() in place of sum() / x.size(0).";
  const RandomState random(device);
  const std::vector<at::Tensor> expected = forward(resampled(batch, size, size));
  random.apply();
  std::vector<at::Tensor> results;
  try {
    results = run_file(bytes, resampled(batch, size, size));
  } catch (const std::exception& error) {
    fail("the file fails on a batch of {}. {} The error was: {}", size, remedy, error.what());
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool is_close = results.at(i).sizes() == expected[i].sizes() &&
                          at::allclose(results[i], expected[i], /*rtol=*/1e-5, /*atol=*/1e-7, /*equal_nan=*/true);
    require(is_close, "on a batch of {}, the file's output {} is not the module's. {}", size, i, remedy);
  }
}

std::string checked_file(torch::nn::Module& module, const TensorFunction& forward,
                         const std::vector<at::Tensor>& inputs) {
  const auto is_sharded = [](const at::Tensor& weight) { return Deferred::of(weight) != nullptr; };
  require(std::ranges::none_of(module.parameters(), is_sharded),
          "the module is sharded. Load its checkpoint into a module that is not, and export that.");
  require(std::ranges::all_of(inputs, &at::Tensor::defined), "an input is undefined. Pass only those that it uses.");
  const auto batched = std::ranges::find_if(inputs, [](const at::Tensor& input) { return input.dim() > 0; });
  require(batched != inputs.end() && batched->size(0) > 0, "it got no batch. Pass inputs with a sample in each row.");

  const at::NoGradGuard no_grad;
  const IsolatedRandomState isolated(batched->device());
  const EvalScope evaluating(module);
  // Broadcasting and squeeze() treat a size of 1 in their own way.
  const std::int64_t given = batched->size(0);
  const std::int64_t size = std::max<std::int64_t>(given, 2);
  torch::jit::Module traced = trace_module(module, forward, resampled(inputs, given, size));
  let_batch_size_vary(traced, trace_module(module, forward, resampled(inputs, given, size + 1)),
                      batched - inputs.begin(), size);
  std::ostringstream stream;
  traced.save(stream);
  std::string bytes = std::move(stream).str();
  check_file(bytes, forward, resampled(inputs, given, size + 3), size + 3, batched->device());
  return bytes;
}

}  // namespace

void write_torchscript(torch::nn::Module& module, const std::filesystem::path& path, const TensorFunction& forward,
                       const std::vector<at::Tensor>& inputs) try {
  const std::string bytes = checked_file(module, forward, inputs);
  storage_of(path).replace(path, [&](const Sink& sink) { sink(bytes); }, Existing::Replace);
} catch (const Error& error) {
  fail("Can't export to {:?}: {}", path.string(), error.what());
}

}  // namespace fulgur::detail
