#pragma once

namespace fulgur {

/// What to do about ops that have no deterministic implementation.
enum class Deterministic {
  Off,     ///< Use the fastest kernels.
  Warn,    ///< Use deterministic kernels, and name each op that has none, once.
  Strict,  ///< Use deterministic kernels, and stop at the first op that has none.
};

/// Lightning's `32-true`, `bf16-mixed` and so on. A true mode converts the model, the batches and LibTorch's default
/// type. A mixed one keeps the weights as they are, and lets each op of a step choose.
enum class Precision {
  True32,  ///< Model and batches stay as they are.
  True64,
  True16,
  TrueBf16,
  Mixed16,  ///< With a gradient scaler.
  MixedBf16,
};

/// Whose code computes on the CPU.
enum class Kernels {
  Tuned,     ///< Fulgur's, wherever it has a faster one.
  Libtorch,  ///< LibTorch's alone, which round as PyTorch does.
};

enum class MemoryFormat {
  Preserve,
  ChannelsLast,  ///< For the model's and the batches' tensors of 4 or 5 dimensions. Often faster for convolutions.
};

/// What `log_gpu_memory` logs.
enum class GpuMemory { All, MinMax };

enum class Profiling {
  Simple,  ///< A table of where the time went.
  Trace,   ///< Every op of a few batches, for Perfetto or chrome://tracing.
};

}  // namespace fulgur
