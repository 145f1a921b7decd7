#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace fulgur::detail {

class MpiMailbox;

/// The keys and values through which NCCL's ranks find each other. Each rank has a copy, and sends the others what it
/// sets. So only one rank may set a key, and whatever else changes a key stays on its rank.
///
/// Any thread may use it, but only the mailbox's own sends and receives.
class MpiStore final : public c10d::Store {
 public:
  using Bytes = std::vector<std::uint8_t>;
  using Keys = std::vector<std::string>;

  MpiStore(MpiMailbox& mailbox, std::chrono::milliseconds timeout) : Store(timeout), mailbox_(&mailbox) {}

  /// Sends and receives until `done`, for another thread that is using the store.
  void serve_until(const std::function<bool()>& done);
  /// The mailbox is gone, or its ranks have failed. From now on, waiting for a key throws.
  void close();

  c10::intrusive_ptr<Store> clone() override { return c10::intrusive_ptr<MpiStore>::reclaim_copy(this); }
  void set(const std::string& key, const Bytes& value) override;
  Bytes get(const std::string& key) override;
  std::int64_t add(const std::string& key, std::int64_t value) override;
  bool deleteKey(const std::string& key) override;
  bool check(const Keys& keys) override;
  std::int64_t getNumKeys() override;
  void wait(const Keys& keys) override { wait(keys, timeout_); }
  void wait(const Keys& keys, const std::chrono::milliseconds& timeout) override;

 private:
  bool is_on_own_thread();
  bool has(const Keys& keys) const;
  void exchange_notes();

  std::mutex mutex_;
  std::condition_variable changed_;
  /// Null once closed.
  MpiMailbox* mailbox_;
  std::map<std::string, Bytes> values_;
  /// Each is a key, a null character and its value.
  std::vector<std::string> unsent_;
};

}  // namespace fulgur::detail
