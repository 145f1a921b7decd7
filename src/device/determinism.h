#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include <c10/util/Exception.h>

#include <fulgur/device/modes.h>

#include "base/scope.h"

namespace fulgur::detail {

inline constexpr const char* cublas_workspace_variable = "CUBLAS_WORKSPACE_CONFIG";

/// Sets LibTorch's determinism flags for as long as it lives, and words what LibTorch then reports.
class DeterminismScope final : private c10::WarningHandler, private NonCopyable {
 public:
  /// `where` describes the running hook and step. Flags whose option is unset are left alone.
  DeterminismScope(std::optional<Deterministic> mode, std::optional<bool> benchmark,
                   std::function<std::string()> where);
  ~DeterminismScope() override;

  /// Throws Fulgur's account of `error` if it is Strict mode's refusal of an op.
  void explain(const c10::Error& error) const;

  struct Flags {
    bool algorithms;
    bool benchmark;
    bool cudnn;
    bool onednn;
    bool warn_only;

    static Flags current();
    void apply() const;
    bool operator==(const Flags&) const = default;
  };

 private:
  void process(const c10::Warning& warning) override;

  std::optional<Deterministic> mode_;
  std::function<std::string()> where_;
  std::optional<Flags> earlier_flags_;
  bool set_workspace_ = false;
  std::optional<std::string> earlier_workspace_;
  c10::WarningHandler* earlier_handler_ = c10::WarningUtils::get_warning_handler();
  std::set<std::string, std::less<>> named_ops_;
};

}  // namespace fulgur::detail
