#include "capture/graphs.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/text.h"
#include "device/device_graph.h"

namespace fulgur::detail {

/// One tensor that the host is given.
struct Graphs::Output {
  at::Tensor for_host(Entry::Kind kind) {
    if (!fixed.defined() || kind == Entry::Kind::Effect) return fixed;
    return kind == Entry::Kind::Gradient ? lend() : fixed.clone();
  }

  /// A tensor over `fixed`, which spares a gradient its copy.
  at::Tensor lend() {
    const auto release = [](void* storage) { delete static_cast<c10::Storage*>(storage); };
    const c10::Storage& own = fixed.storage();
    const c10::Storage storage({}, own.nbytes(),
                               c10::DataPtr(own.mutable_data(), new c10::Storage(own), release, own.device()));
    lent = storage.getWeakStorageImpl();
    return tensor_on(storage, view_of(fixed, 0));
  }

  /// Moves the borrower to other memory if it is still there, as a gradient is that accumulates.
  void reclaim() {
    const auto borrower = lent ? lent->lock() : nullptr;
    if (borrower) borrower->set_data_ptr_noswap(fixed.clone().storage().set_data_ptr({nullptr, fixed.device()}));
    lent.reset();
  }

  at::Tensor fixed;
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> lent{};
};

struct Graphs::Graph {
  DeviceGraph launchable;
  std::map<const Entry*, std::vector<Output>> outputs{};
};

std::optional<std::string> Graphs::objection_to(const Recording& recording, at::Device device) {
  if (!recording.generators.empty()) return "it has a generator of its own";
  for (const Entry& entry : recording.entries) {
    // A kernel takes a constant of the CPU along as a number.
    const auto is_elsewhere = [&](const View& view) {
      const Buffer& buffer = recording.buffers[view.buffer];
      const bool is_scalar_argument = entry.op && buffer.kind == Buffer::Kind::Constant && view.sizes.empty();
      return buffer.device != device && !is_scalar_argument;
    };
    if (std::ranges::any_of(entry.views(), is_elsewhere))
      return text("{} has a tensor that is not on {}", entry.name(), device.str());
  }
  return std::nullopt;
}

Graphs::Graphs(const Recording& recording, OpList& ops, Addresses addresses, at::Device device)
    : recording_(recording), ops_(ops), device_(device), addresses_(std::move(addresses)) {
  for (int id = 0; id < std::ssize(recording.buffers); ++id) {
    const Buffer& buffer = recording.buffers[id];
    if (buffer.kind != Buffer::Kind::Batch && buffer.kind != Buffer::Kind::Seed) continue;
    inputs_[id] = at::empty({static_cast<std::int64_t>(buffer.bytes)}, at::device(buffer.device).dtype(at::kByte));
    addresses_[id] = inputs_[id].data_ptr();
  }
}

Graphs::~Graphs() = default;

// The backward pass's comes only once the gradients of the step before are gone, since it takes as much memory again.
void Graphs::capture(Phase phase, const Addresses& addresses) {
  if (graphs_.at(static_cast<std::size_t>(phase))) return;
  auto graph = std::make_unique<Graph>(DeviceGraph(device_));
  for (const Entry& entry : recording_.entries_of(phase)) {
    for (const View& view : entry.op ? std::vector<View>() : entry.given()) {
      const auto like = [&] {
        return tensor_on(borrowed(nullptr, recording_.buffers[view.buffer].bytes, device_), view);
      };
      graph->outputs[&entry].push_back({view.is_defined() ? at::empty_like(like()) : at::Tensor()});
    }
    if (!entry.op) graph->outputs.try_emplace(&entry);
  }
  const auto copy_out = [&](const Entry& entry, std::span<at::Tensor> tensors) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].defined()) graph->outputs.at(&entry)[i].fixed.copy_(tensors[i]);
    }
  };
  copy_in(phase, addresses);
  ops_.prepare_memory();
  // The graphs' pool can't take what the allocator has cached, and nothing can be freed during a capture.
  DeviceGraph::make_room(device_);
  graph->launchable.capture([&] { ops_.run(phase, addresses_, copy_out); },
                            phase == Phase::Backward ? &graphs_[0]->launchable : nullptr);
  graphs_.at(static_cast<std::size_t>(phase)) = std::move(graph);
}

bool Graphs::fit(const Addresses& addresses) const {
  for (std::size_t id = 0; id < addresses.size(); ++id) {
    if (recording_.buffers[id].kind == Buffer::Kind::External && addresses[id] != addresses_[id]) return false;
  }
  return true;
}

void Graphs::copy_in(Phase phase, const Addresses& addresses) {
  const Buffer::Kind kind = phase == Phase::Forward ? Buffer::Kind::Batch : Buffer::Kind::Seed;
  for (const auto& [id, input] : inputs_) {
    if (recording_.buffers[id].kind == kind) input.copy_(bytes_at(addresses[id], input.nbytes(), input.device()));
  }
}

void Graphs::run(Phase phase, const Addresses& addresses, Receiver receive) {
  Graph& graph = *graphs_.at(static_cast<std::size_t>(phase));
  const at::NoGradGuard no_grad;
  copy_in(phase, addresses);
  for (auto& [entry, outputs] : graph.outputs) {
    for (Output& output : outputs) output.reclaim();
  }
  graph.launchable.launch();
  for (const auto& [id, input] : inputs_) {
    if (recording_.buffers[id].written) bytes_at(addresses[id], input.nbytes(), input.device()).copy_(input);
  }
  for (auto& [entry, outputs] : graph.outputs) {
    std::vector<at::Tensor> tensors;
    for (Output& output : outputs) tensors.push_back(output.for_host(entry->kind));
    receive(*entry, tensors);
  }
}

}  // namespace fulgur::detail
