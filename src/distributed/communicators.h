#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "libtorch/backends.h"

namespace fulgur::detail {

/// A process's NCCL communicators, and NCCL's rules for having several.
///
/// They last as long as the job, because shutting one down is collective and a rank may drop a `Group` at any time.
class Communicators {
 public:
  using Start = std::function<c10::intrusive_ptr<c10d::Work>(c10d::Backend&)>;
  using Connect = std::function<c10::intrusive_ptr<c10d::Backend>(const ConnectOptions&)>;

  explicit Communicators(Connect connect = connect_nccl) : connect_(std::move(connect)) {}

  /// Whether tensors on `device` can go from rank to rank without passing through the host.
  static bool serve(at::Device device) { return device.is_cuda() && has_nccl(); }

  /// Starts a collective on the communicator `name`, which the members connect on first use. On the device it begins
  /// after those of all other communicators have ended.
  c10::intrusive_ptr<c10d::Work> launch(const std::string& name, const ConnectOptions& connection, const Start& start);

  /// Collective over the job.
  void shut_down();

  /// Ends the collectives that wait for a rank that won't come, so that the device goes on. Any thread may call it.
  void abort();
  /// The same for the thread that uses them. Afterwards there are none.
  void abort_and_wait();
  bool are_in_use() { return !connected().empty(); }

 private:
  using Named = std::pair<std::string, c10::intrusive_ptr<c10d::Backend>>;

  std::vector<Named> connected();
  std::vector<std::thread> start_aborting();

  Connect connect_;
  std::mutex mutex_;
  /// In the order in which they were connected, which is the same on all ranks.
  std::vector<Named> connected_;
  const c10d::Backend* latest_ = nullptr;
  c10::intrusive_ptr<c10d::Work> latest_work_;
};

}  // namespace fulgur::detail
