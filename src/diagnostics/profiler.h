#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include <fulgur/core/options.h>
#include <fulgur/distributed/group.h>

#include "base/scope.h"
#include "libtorch/profiling.h"

namespace fulgur::detail {

/// Carries out the option `profiler` for one call of the Trainer.
class Profiler : NonCopyable {
 public:
  /// Counts the time for which it lives towards `action`, less that of the spans within it. `profiler` may be null.
  class Span : NonCopyable {
   public:
    Span(Profiler* profiler, std::string_view action) : profiler_(profiler) {
      if (profiler_) profiler_->enter(action);
    }
    ~Span() {
      if (profiler_) profiler_->leave();
    }

   private:
    Profiler* profiler_;
  };

  Profiler(const TrainerOptions& options, Group group, at::Device device,
           std::function<std::filesystem::path()> trace_file);

  /// Between two batches, a trace starts or ends.
  void next_batch();

  /// Prints the table, or ends the trace.
  void finish();

 private:
  struct Total {
    std::int64_t calls = 0;
    double seconds = 0;
  };

  void enter(std::string_view action);
  void leave() noexcept;
  void book();
  void save_trace();
  std::string summary() const;

  const TrainerOptions& options_;
  Group group_;
  at::Device device_;
  std::function<std::filesystem::path()> trace_file_;

  std::map<std::string_view, Total> totals_;
  std::vector<Total*> open_;
  double booked_until_;
  double waited_;

  std::int64_t batches_ = 0;
  std::unique_ptr<KinetoTrace> trace_;
};

}  // namespace fulgur::detail
