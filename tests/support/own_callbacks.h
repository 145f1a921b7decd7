#pragma once

// Callbacks as a user would write them. They include only public headers, and do what the built-in ones do.

#include <map>
#include <sstream>
#include <string>

#include <fulgur/fulgur.h>

namespace fulgur::test {

/// Keeps the checkpoints of the `k` epochs with the lowest "score".
class TopK : public Callback {
 public:
  TopK(std::filesystem::path folder, std::size_t k) : folder_(std::move(folder)), k_(k) {}

  bool monitors_metrics() const override { return true; }

  void on_train_epoch_end(Context& context, const Event&) override {
    const double score = context.shared_metric("score").value();
    if (kept_.size() == k_ && score >= kept_.rbegin()->first) return;
    std::filesystem::path path = folder_ / ("epoch" + std::to_string(context.current_epoch()) + ".ckpt");
    if (context.group().broadcast(context.checkpoint_exists(path))) path.replace_extension(".new.ckpt");
    CheckpointRequest request{.on_saved = [this, path] { written.push_back(path.filename()); }, .path = path};
    if (kept_.size() == k_) request.replaces = {kept_.extract(std::prev(kept_.end())).mapped()};
    kept_[score] = path;
    context.request_collective_checkpoint(request);
  }

  State state_dict() const override {
    return State::of(std::vector<std::pair<double, std::string>>(kept_.begin(), kept_.end()));
  }

  void load_state_dict(const State& state) override {
    const auto saved = state.as<std::vector<std::pair<double, std::string>>>();
    kept_ = {saved.begin(), saved.end()};
  }

  std::vector<std::string> written;

 private:
  std::filesystem::path folder_;
  std::size_t k_;
  std::map<double, std::string> kept_;
};

/// Writes a line after each batch, and waits for the device only at the end of an epoch.
class OwnProgressBar : public Callback {
 public:
  void on_train_start(Context& context, const Event&) override { start_ = context.shared_time(); }

  void on_train_batch_end(Context& context, const Event& event) override {
    seconds = context.shared_time() - start_;
    std::ostringstream line;
    line << event.step.batch_idx + 1 << '/' << event.step.num_batches.value_or(0);
    const Scalars values =
        event.step.is_last_batch ? context.progress_bar_metrics() : context.peek_progress_bar_metrics();
    for (const auto& [key, value] : values) line << ' ' << key << '=' << value;
    lines.push_back(line.str());
  }

  std::vector<std::string> lines;
  double seconds = 0;

 private:
  double start_ = 0;
};

}  // namespace fulgur::test
