#include "simulator/graph.h"

#include <map>

#include <ATen/ATen.h>

#include "simulator/device_memory.h"
#include "simulator/generator.h"
#include "simulator/runtime.h"
#include "simulator/timeline.h"

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>
#define FULGUR_HAS_GRAPHS
#endif

namespace fulgur::simulator {
namespace {

struct Captured {
  int stream = 0;
  bool is_broken = false;
  std::optional<std::uint64_t> first_offset;
  std::vector<std::function<void()>> kernels;
  /// The blocks that they use.
  std::vector<std::weak_ptr<void>> blocks;
};

thread_local Captured* capturing = nullptr;

/// What captured kernels have overwritten, oldest first.
struct Overwritten {
  std::weak_ptr<void> block;
  at::Tensor place;
  at::Tensor values;
};

std::vector<Overwritten>& overwritten() {
  static auto* const all = new std::vector<Overwritten>;
  return *all;
}

at::Tensor all_bytes_of(const at::Tensor& tensor) {
  return at::empty({0}, at::kByte).set_(host_view(tensor).storage());
}

#ifdef FULGUR_HAS_GRAPHS
class Graph final : public at::GraphImplInterface {
 public:
  void capture_begin(at::MempoolId_t pool, at::GraphCaptureMode mode) override {
    const auto locked = lock();
    const int stream = current_stream(current_device());
    TORCH_CHECK(!captured_ && !capturing, "This graph, or this thread, has a capture already.");
    TORCH_CHECK(stream % streams_per_device != 0, "CUDA graphs must be captured on a non-default stream.");
    if (mode != at::GraphCaptureMode::ThreadLocal && mode != at::GraphCaptureMode::Relaxed)
      fault("a capture in the global mode is broken by any thread that pins memory meanwhile.");
    static std::map<at::MempoolId_t, std::weak_ptr<Pool>> pools;
    pool_id_ = pool == at::MempoolId_t() ? at::MempoolId_t(0, pools.size() + 1) : pool;
    pool_ = pools[pool_id_].expired() ? std::make_shared<Pool>() : pools[pool_id_].lock();
    pools[pool_id_] = pool_;
    allocate_from(pool_.get());
    capturing = &captured_.emplace();
    capturing->stream = stream;
  }

  void capture_end() override {
    const auto locked = lock();
    TORCH_CHECK(captured_ && capturing == &*captured_, "This graph is not being captured.");
    capturing = nullptr;
    allocate_from(nullptr);
    if (at::Generator generator = default_generator(current_device()); captured_->first_offset)
      generator.set_offset(*captured_->first_offset);
    TORCH_CHECK(current_stream(current_device()) == captured_->stream,
                "Capture must end on the same stream it began on.");
    TORCH_CHECK(!captured_->is_broken, "CUDA error: operation failed due to a previous error during capture");
  }

  void replay() override {
    const auto locked = lock();
    TORCH_CHECK(captured_ && !captured_->is_broken && !capturing,
                "Called replay without a preceding successful capture.");
    const int stream = current_stream(captured_->stream / streams_per_device);
    timeline().launch(stream);
    ++fulgur_simulator_controls.graph_launches;
    for (const std::weak_ptr<void>& block : captured_->blocks) {
      if (block.expired()) fault("a graph uses memory that has been freed since it was captured.");
    }
    for (const auto& kernel : captured_->kernels) kernel();
  }

  at::MempoolId_t pool() const override { return pool_id_; }
  void reset() override { *this = {}; }
  void instantiate() override {}
  void enable_debug_mode() override {}
  void debug_dump(const std::string& /*path*/) override {}

 private:
  std::optional<Captured> captured_;
  at::MempoolId_t pool_id_;
  std::shared_ptr<Pool> pool_;
};
#endif

}  // namespace

void register_graphs() {
#ifdef FULGUR_HAS_GRAPHS
  if (device_type() == c10::kCUDA)
    at::GraphImplRegistry()->Register("CUDA", [](at::GraphImplArgs) { return std::make_unique<Graph>(); });
#endif
}

bool is_capturing(int stream) { return capturing != nullptr && capturing->stream == stream; }

void forbid_in_capture(const std::string& what) {
  if (!capturing) return;
  capturing->is_broken = true;
  TORCH_CHECK(false, "CUDA error: operation not permitted when stream is capturing: ", what);
}

void before_launch(int stream) {
  if (is_capturing(stream)) return;
  if (stream % streams_per_device == 0) forbid_in_capture("work on the default stream");
  for (; !capturing && !overwritten().empty(); overwritten().pop_back()) {
    const auto& [block, place, values] = overwritten().back();
    if (!block.expired()) std::memcpy(place.data_ptr(), values.data_ptr(), values.nbytes());
  }
}

void before_write(int stream, const at::Tensor& tensor) {
  if (!is_capturing(stream) || tensor.storage().nbytes() == 0) return;
  const at::Tensor bytes = all_bytes_of(tensor);
  overwritten().push_back({memory_of(tensor), bytes, bytes.clone()});
}

void add_to_graph(const std::vector<at::Tensor>& tensors, std::function<void()> work) {
  for (const at::Tensor& tensor : tensors) {
    if (tensor.storage().nbytes() > 0) capturing->blocks.push_back(memory_of(tensor));
  }
  capturing->kernels.push_back(std::move(work));
}

void before_draw(int stream, const at::Generator& generator) {
  if (!is_capturing(stream)) return;
  if (generator != default_generator(current_device())) forbid_in_capture("a generator that the graph doesn't know");
  if (!capturing->first_offset) capturing->first_offset = generator.get_offset();
}

}  // namespace fulgur::simulator
