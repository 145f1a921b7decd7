#include "c/model_calls.h"

#include <algorithm>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// A solver may have no cell to ask about, and a model may not take that.
bool has_no_samples(const Tensors& inputs, const BorrowedArrays& results) {
  return !inputs.empty() && inputs.front().numel() == 0 && std::ranges::all_of(results, &BorrowedArray::is_empty);
}

void write_all(const BorrowedArrays& places, Inference::Tensors values) {
  for (std::size_t i = 0; i < places.size(); ++i) places[i].check_takes(values[i]);
  for (std::size_t i = 0; i < places.size(); ++i) places[i].write(values[i]);
}

}  // namespace

void predict_into(ArrayList inputs, ArrayList outputs, at::Device device, Predict predict) {
  const BorrowedArrays places = borrow(outputs, "output", device);
  const Tensors given = tensors_over(inputs, "input", device);
  if (has_no_samples(given, places)) return;
  predict({given.data(), given.size()}, [&](Inference::Tensors results) {
    require(!places.empty() && places.size() <= results.size(),
            "there are {} outputs, and the model has {}. Pass an array for each, or for the first ones.", places.size(),
            results.size());
    write_all(places, results);
  });
}

void vjp_into(ArrayList inputs, ArrayList output_gradients, ArrayList input_gradients, at::Device device,
              Inference& inference) {
  const Tensors given = tensors_over(inputs, "input", device);
  const BorrowedArrays weights = borrow(output_gradients, "output gradient", device);
  const BorrowedArrays places = borrow(input_gradients, "input gradient", device);
  require(!places.empty() && places.size() <= given.size(),
          "there are {} input gradients, and {} inputs. Pass an array for each, or for the first ones.", places.size(),
          given.size());
  if (has_no_samples(given, places)) return;
  const auto weight_for = [&](std::size_t place, const at::Tensor& output) {
    weights[place].check_takes(output);
    return weights[place].tensor().reshape(output.sizes());
  };
  std::vector<at::Tensor> gradients = inference.vjp({given.data(), given.size()}, weights.size(), weight_for);
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = given[i].new_zeros(given[i].sizes(), places[i].tensor().scalar_type());
  }
  write_all(places, gradients);
}

}  // namespace fulgur::detail
