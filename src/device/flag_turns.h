#pragma once

#include <optional>
#include <string>

#include <c10/util/Exception.h>
#include <c10/util/typeid.h>

#include "device/determinism.h"
#include "device/turn.h"

namespace fulgur::detail {

/// The settings of LibTorch that a Trainer's options can change.
struct GlobalFlags {
  bool anomalies;
  bool checks_nan;
  caffe2::TypeMeta default_type;
  DeterminismScope::Flags determinism;
  int threads;
  c10::WarningHandler* warnings;
  std::optional<std::string> workspace;

  static GlobalFlags current();
  void apply() const;
};

/// Lets the calls of several Trainers take turns on one thread, each with its own flags.
using FlagTurns = Turn<GlobalFlags>;

}  // namespace fulgur::detail
