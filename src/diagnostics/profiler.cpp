#include "diagnostics/profiler.h"

#include <algorithm>
#include <iostream>

#include "base/clock.h"
#include "base/file.h"
#include "base/messages.h"
#include "base/terminal.h"
#include "device/capabilities.h"
#include "device/streams.h"
#include "distributed/access.h"

namespace fulgur::detail {

Profiler::Profiler(const TrainerOptions& options, Group group, at::Device device,
                   std::function<std::filesystem::path()> trace_file)
    : options_(options),
      group_(std::move(group)),
      device_(device),
      trace_file_(std::move(trace_file)),
      open_{&totals_["the rest"]},
      booked_until_(now()),
      waited_(GroupAccess::seconds_waited(group_)) {}

void Profiler::enter(std::string_view action) {
  if (options_.profiler == Profiling::Simple) {
    book();
    ++open_.emplace_back(&totals_[action])->calls;
  } else if (trace_) {
    trace_->enter(std::string(action));
  }
}

void Profiler::leave() noexcept {
  if (trace_) trace_->leave();
  if (options_.profiler != Profiling::Simple) return;
  try {
    book();
  } catch (const std::exception&) {
    booked_until_ = now();  // The device has failed, which its next use reports.
  }
  open_.pop_back();
}

void Profiler::book() {
  wait_for(device_);
  const double waited = GroupAccess::seconds_waited(group_) - waited_;
  waited_ += waited;
  if (waited > 0) totals_["communication"].seconds += waited;
  const double time = now();
  open_.back()->seconds += time - std::exchange(booked_until_, time) - waited;
}

void Profiler::next_batch() {
  if (options_.profiler != Profiling::Trace) return;
  const std::int64_t traced = batches_++ - options_.profile_warmup;
  if (traced == 0) trace_ = std::make_unique<KinetoTrace>(capabilities_of(device_).traces_kernels);
  if (traced == options_.profile_batches) save_trace();
}

void Profiler::save_trace() {
  wait_for(device_);
  std::filesystem::path path;
  std::exchange(trace_, nullptr)->save([&] {
    path = trace_file_();
    make_folder(path.parent_path());
    return path;
  });
  inform("wrote the trace {:?}.", path.string());
}

void Profiler::finish() {
  if (trace_) save_trace();
  if (options_.profiler == Profiling::Trace && batches_ <= options_.profile_warmup) {
    warn("there is no trace, since all {} batches went to warming up. Lower profile_warmup.", batches_);
  }
  if (options_.profiler != Profiling::Simple) return;
  book();
  if (group_.rank() == 0) std::cout << summary() << std::flush;
}

std::string Profiler::summary() const {
  std::vector<std::pair<std::string_view, Total>> longest(totals_.begin(), totals_.end());
  std::ranges::sort(longest, std::greater(), [](const auto& entry) { return entry.second.seconds; });
  double all = 0;
  for (const auto& [action, total] : longest) all += total.seconds;
  std::vector<std::vector<std::string>> rows{{"Time in", "Calls", "Mean (ms)", "Total (s)", "Share"}};
  for (const auto& [action, total] : longest) {
    const auto& [calls, seconds] = total;
    rows.push_back({std::string(action), calls > 0 ? std::to_string(calls) : "",
                    calls > 0 ? text("{:.3f}", 1000 * seconds / static_cast<double>(calls)) : "",
                    text("{:.3f}", seconds), text("{:.1f}%", 100 * seconds / all)});
  }
  rows.push_back({"all", "", "", text("{:.3f}", all), "100.0%"});
  return table(rows, "<>>>>");
}

}  // namespace fulgur::detail
