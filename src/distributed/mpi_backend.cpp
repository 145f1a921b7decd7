#include "distributed/mpi_backend.h"

#include <algorithm>
#include <cstring>

#include <ATen/Dispatch.h>
#include <ATen/NumericUtils.h>
#include <c10/util/hash.h>

#include "launch/mpi_mailbox.h"

namespace fulgur::detail {
namespace {

/// MPI counts in an `int`, and each message gets a buffer of its own.
constexpr std::size_t most_bytes_in_message = 4U << 20U;
/// Up to this, it is faster for each member to receive all terms than to communicate twice.
constexpr std::size_t most_bytes_reduced_by_all = 64U << 10U;

/// A part of a contiguous tensor's memory.
struct TensorPart {
  TensorPart(const at::Tensor& tensor)
      : owner(std::make_shared<const at::Tensor>(tensor)),
        bytes(static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()) {}

  /// Whatever it has of this range.
  TensorPart part(std::size_t start, std::size_t size) const {
    TensorPart result = *this;
    result.bytes = bytes.subspan(std::min(start, bytes.size()));
    result.bytes = result.bytes.first(std::min(size, result.bytes.size()));
    return result;
  }

  std::shared_ptr<const at::Tensor> owner;
  std::span<std::byte> bytes;
};

template <class Number>
void reduce_into(std::span<Number> result, const Number* terms, c10d::ReduceOp::RedOpType op) {
  const auto apply = [&](const auto& combine) {
    std::transform(result.begin(), result.end(), terms, result.begin(), combine);
  };
  if (op == c10d::ReduceOp::SUM) return apply(std::plus<Number>());
  if (op == c10d::ReduceOp::MIN) return apply([](Number a, Number b) { return at::_isnan(a) || a < b ? a : b; });
  apply([](Number a, Number b) { return at::_isnan(a) || a > b ? a : b; });
}

/// Runs when it is waited for.
class DeferredWork final : public c10d::Work {
 public:
  explicit DeferredWork(std::function<void()> code) : code_(std::move(code)) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    if (const auto code = std::exchange(code_, {})) code();
    return true;
  }

 private:
  std::function<void()> code_;
};

class MpiBackend final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  MpiBackend(MpiMailbox& mailbox, std::vector<std::int64_t> members, std::string_view name)
      : Backend(static_cast<int>(std::ranges::find(members, mailbox.link().rank()) - members.begin()),
                static_cast<int>(members.size())),
        mailbox_(mailbox),
        members_(std::move(members)),
        name_(name) {}

  // NOLINTNEXTLINE(readability-const-return-type): the signature is c10d's
  const std::string getBackendName() const override { return "mpi"; }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return deferred("allreduce", [this, tensor = tensors[0], op = options.reduceOp.op_] {
      const TensorPart whole(tensor);
      for (std::size_t start = 0; start < whole.bytes.size(); start += most_bytes_in_message) {
        AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, tensor.scalar_type(), "allreduce",
                                   [&] { reduce<scalar_t>(whole.part(start, most_bytes_in_message), op); });
      }
    });
  }

  // A binomial tree: in each round, all that have the tensor pass it on to one that hasn't.
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return deferred("broadcast", [this, whole = TensorPart(tensors[0]), root = static_cast<int>(options.rootRank)] {
      const int place = (rank_ - root + size_) % size_;
      for (int have = 1; have < size_; have *= 2) {
        if (place < have && place + have < size_) send_to(ahead_by(have), whole);
        if (place >= have && place < 2 * have) receive_from(ahead_by(-have), whole);
      }
    });
  }

  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::AllgatherOptions&) override {
    WorkPtr work = deferred("allgather", [&] {
      exchange([&](int) { return TensorPart(inputs[0]); }, [&](int member) { return TensorPart(outputs[0][member]); });
    });
    work->wait();
    return work;
  }

  WorkPtr gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    return deferred("gather", [this, outputs, own = TensorPart(inputs[0]), root = static_cast<int>(options.rootRank)] {
      if (rank_ != root) return send_to(root, own);
      std::ranges::copy(own.bytes, TensorPart(outputs[0][rank_]).bytes.begin());
      for (int distance = 1; distance < size_; ++distance)
        receive_from(ahead_by(distance), outputs[0][ahead_by(distance)]);
    });
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_sizes,
                        std::vector<std::int64_t>& input_sizes, const c10d::AllToAllOptions&) override {
    return deferred("alltoall", [this, from = split(input, input_sizes), to = split(output, output_sizes)] {
      exchange([&](int member) { return from[member]; }, [&](int member) { return to[member]; });
    });
  }

  // After the round with distance d, each member has heard from the 2d - 1 before it.
  WorkPtr barrier(const c10d::BarrierOptions&) override {
    return deferred("barrier", [this] {
      for (int distance = 1; distance < size_; distance *= 2) {
        mailbox_.send(peer(ahead_by(distance)), tag_, {}, nullptr);
        mailbox_.receive(peer(ahead_by(-distance)), tag_, 0);
      }
    });
  }

 private:
  // Each pair's messages come in order, so a tag only serves to notice ranks that are out of step.
  WorkPtr deferred(const char* collective, std::function<void()> code) {
    return c10::make_intrusive<DeferredWork>([this, collective, code = std::move(code)] {
      tag_ = static_cast<int>(c10::get_hash(name_, std::string_view(collective)) % MpiMailbox::note_tag);
      code();
      mailbox_.flush();
    });
  }

  int ahead_by(int distance) const { return (rank_ + distance + size_) % size_; }
  int peer(int member) const { return static_cast<int>(members_[member]); }

  static std::vector<TensorPart> split(const at::Tensor& tensor, const std::vector<std::int64_t>& sizes) {
    std::vector<TensorPart> parts;
    const TensorPart whole(tensor);
    std::size_t start = 0;
    for (const std::int64_t size : sizes)
      start += parts.emplace_back(whole.part(start, size * tensor.itemsize())).bytes.size();
    return parts;
  }

  void send_to(int member, const TensorPart& whole) {
    for (std::size_t start = 0; start < whole.bytes.size(); start += most_bytes_in_message)
      mailbox_.send(peer(member), tag_, whole.part(start, most_bytes_in_message).bytes, whole.owner);
  }

  void receive_from(int member, const TensorPart& whole) {
    for (std::size_t start = 0; start < whole.bytes.size(); start += most_bytes_in_message) {
      const std::span target = whole.part(start, most_bytes_in_message).bytes;
      std::ranges::copy(mailbox_.receive(peer(member), tag_, target.size()).bytes(), target.begin());
    }
  }

  /// Gives each member its part, and takes one from each.
  void exchange(const std::function<TensorPart(int)>& to, const std::function<TensorPart(int)>& from) {
    for (int distance = 1; distance < size_; ++distance) send_to(ahead_by(distance), to(ahead_by(distance)));
    if (const std::span own = to(rank_).bytes; !own.empty())
      std::memmove(from(rank_).bytes.data(), own.data(), own.size());
    for (int distance = 1; distance < size_; ++distance) receive_from(ahead_by(-distance), from(ahead_by(-distance)));
  }

  /// Each member reduces a slice of `piece`, or all of it if it is small.
  template <class Number>
  void reduce(const TensorPart& piece, c10d::ReduceOp::RedOpType op) {
    const bool is_small = piece.bytes.size() * size_ <= most_bytes_reduced_by_all;
    const std::size_t slice_bytes = (piece.bytes.size() / sizeof(Number) / size_ + 1) * sizeof(Number);
    const auto slice_of = [&](int member) { return is_small ? piece : piece.part(member * slice_bytes, slice_bytes); };
    for (int distance = 1; distance < size_; ++distance) send_to(ahead_by(distance), slice_of(ahead_by(distance)));

    const std::span own = slice_of(rank_).bytes;
    std::vector<Number> result(own.size() / sizeof(Number));
    for (int member = 0; member < size_ && !own.empty(); ++member) {
      const MpiLink::Message theirs =
          member == rank_ ? MpiLink::Message() : mailbox_.receive(peer(member), tag_, own.size());
      const auto* terms = reinterpret_cast<const Number*>(member == rank_ ? own.data() : theirs.data.get());
      if (member == 0) std::copy_n(terms, result.size(), result.begin());
      if (member > 0) reduce_into(std::span(result), terms, op);
    }
    mailbox_.flush();
    std::ranges::copy(std::as_bytes(std::span(result)), own.begin());
    if (!is_small) exchange([&](int) { return slice_of(rank_); }, slice_of);
  }

  MpiMailbox& mailbox_;
  std::vector<std::int64_t> members_;
  std::string name_;
  /// Of the collective that is running.
  int tag_ = 0;
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> connect_mpi(MpiMailbox& mailbox, std::vector<std::int64_t> members,
                                              std::string_view name) {
  return c10::make_intrusive<MpiBackend>(mailbox, std::move(members), name);
}

}  // namespace fulgur::detail
