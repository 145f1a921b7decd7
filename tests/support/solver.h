// A solver's side of fulgur/c.h.
#pragma once

#include <gmock/gmock.h>
#include <torch/torch.h>

#include <fulgur/c.h>
#include <fulgur/fulgur.h>

#include "support/accelerator.h"
#include "support/scratch.h"

namespace fulgur::test {

/// Describes a tensor's memory, by its strides.
inline fulgur_array array_of(const torch::Tensor& tensor) {
  const std::map<at::ScalarType, std::int32_t> types{
      {at::kFloat, FULGUR_FLOAT32}, {at::kDouble, FULGUR_FLOAT64}, {at::kInt, FULGUR_INT32}, {at::kLong, FULGUR_INT64}};
  fulgur_array array{};
  array.data = tensor.data_ptr();
  array.type = types.at(tensor.scalar_type());
  array.rank = static_cast<std::int32_t>(tensor.dim());
  array.on_device = tensor.is_cpu() ? 0 : 1;
  for (int dim = 0; dim < array.rank; ++dim) {
    array.shape[dim] = tensor.size(dim);
    array.strides[dim] = tensor.is_contiguous() ? 0 : tensor.stride(dim) * tensor.element_size();
  }
  return array;
}

inline std::string outcome_of(std::int32_t status) { return status == FULGUR_OK ? "ok" : fulgur_message(); }

/// A folder with a config for net.pt2, which has dropout and batch norms, takes [n, 6] and returns [n, 2] and [n, 8].
class Solver : public testing::Test {
 protected:
  using Tensors = std::vector<torch::Tensor>;

  static std::filesystem::path net() { return std::filesystem::path(FULGUR_TESTS) / "unit/models/files/net.pt2"; }
  static torch::Tensor input_at(std::int64_t step) { return (torch::arange(30.0) + 30 * step).sin().view({5, 6}); }
  static torch::Tensor target_at(std::int64_t step) { return input_at(step).slice(1, 0, 2).square().contiguous(); }

  /// `trainer` has entries of that section, with commas, and `rest` has other sections.
  std::string config(const std::string& trainer = "", const std::string& rest = "seed_everything: 3") {
    const std::filesystem::path path = scratch / "config.yaml";
    write_file(path, "model: {" + model + "}\ntrainer: {accelerator: " + test_accelerator().name() +
                         ", default_root_dir: " + root.string() + ", " + trainer + "}\n" + rest);
    return path;
  }

  static fulgur_trainer create(const std::string& config, const std::string& ckpt_path = "") {
    fulgur_trainer trainer = 0;
    EXPECT_EQ(outcome_of(fulgur_create(&trainer, config.c_str(), nullptr, ckpt_path.c_str())), "ok");
    return trainer;
  }

  static std::string call(decltype(fulgur_train)* function, fulgur_trainer trainer, const Tensors& inputs,
                          const Tensors& others) {
    std::vector<fulgur_array> arrays;
    for (const Tensors& list : {inputs, others}) std::ranges::transform(list, std::back_inserter(arrays), array_of);
    return outcome_of(function(trainer, arrays.data(), static_cast<std::int32_t>(inputs.size()),
                               arrays.data() + inputs.size(), static_cast<std::int32_t>(others.size())));
  }

  static std::int64_t step_of(fulgur_trainer trainer) {
    std::int64_t step = -1;
    EXPECT_EQ(outcome_of(fulgur_progress(trainer, &step, nullptr)), "ok");
    return step;
  }

  static bool is_done(fulgur_trainer trainer) {
    std::int32_t done = -1;
    EXPECT_EQ(outcome_of(fulgur_progress(trainer, nullptr, &done)), "ok");
    return done == 1;
  }

  static void train_until(fulgur_trainer trainer, std::int64_t end) {
    for (std::int64_t step = step_of(trainer); step < end; ++step)
      ASSERT_EQ(call(fulgur_train, trainer, {input_at(step)}, {target_at(step)}), "ok");
  }

  static std::vector<float> numbers_in(const torch::Tensor& tensor) {
    const torch::Tensor dense = tensor.cpu().to(at::kFloat).contiguous();
    return {dense.data_ptr<float>(), dense.data_ptr<float>() + dense.numel()};
  }

  /// A prediction, which stands for the weights.
  static std::vector<float> probe(fulgur_trainer trainer) {
    const torch::Tensor output = torch::zeros({5, 2});
    EXPECT_EQ(call(fulgur_predict, trainer, {input_at(100)}, {output}), "ok");
    return numbers_in(output);
  }

  static void destroy(fulgur_trainer trainer) { EXPECT_EQ(outcome_of(fulgur_destroy(trainer)), "ok"); }

  /// Trains, probes and destroys.
  static std::vector<float> result_after(std::int64_t steps, fulgur_trainer trainer) {
    train_until(trainer, steps);
    std::vector<float> result = probe(trainer);
    destroy(trainer);
    return result;
  }

  Scratch scratch;
  std::filesystem::path root = scratch / "run";
  std::string model = "loss: mse_loss, path: " + net().string();
};

}  // namespace fulgur::test
