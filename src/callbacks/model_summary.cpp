#include <fulgur/callbacks/model_summary.h>

#include <algorithm>
#include <iostream>

#include <torch/nn/module.h>

#include "base/messages.h"
#include "base/terminal.h"
#include "distributed/replica.h"
#include "libtorch/models/layers.h"

namespace fulgur {
namespace {

struct Count {
  std::int64_t all = 0;
  std::int64_t trainable = 0;
  std::int64_t bytes = 0;
};

Count count_parameters(const torch::nn::Module& module) {
  Count count;
  for (const auto& [name, param] : detail::distinct_parameters(module)) {
    count.all += param.numel();
    count.trainable += param.requires_grad() ? param.numel() : 0;
    count.bytes += param.numel() * param.element_size();
  }
  return count;
}

std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, ",");
  return digits;
}

}  // namespace

std::string summarize(const torch::nn::Module& module, const ModelSummaryOptions& options) {
  std::vector<std::vector<std::string>> rows{{"Name", "Type", "Params", "Mode"}};
  for (const auto& layer : module.named_modules("", /*include_self=*/false)) {
    if (options.max_depth >= 0 && std::ranges::count(layer.key(), '.') >= options.max_depth) continue;
    rows.push_back({layer.key(), detail::layer_type(*layer.value()), with_commas(count_parameters(*layer.value()).all),
                    layer.value()->is_training() ? "train" : "eval"});
  }
  const Count total = count_parameters(module);
  return detail::text("{}{} parameters, {} of them trainable ({:.3f} MB)\n",
                      rows.size() > 1 ? detail::table(rows, "<<><") : "", with_commas(total.all),
                      with_commas(total.trainable), static_cast<double>(total.bytes) / 1e6);
}

ModelSummary::ModelSummary(Options options) : options_(options) {
  detail::require_at_least("ModelSummary", "max_depth", options.max_depth, -1);
}

void ModelSummary::on_fit_start(Context& context, const Event&) {
  if (options_.max_depth != 0 && context.is_global_zero())
    std::cout << summarize(context.module(), options_) << '\n' << std::flush;
}

}  // namespace fulgur
