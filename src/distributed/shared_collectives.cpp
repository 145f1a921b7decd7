#include "distributed/shared_collectives.h"

#include <algorithm>
#include <cstring>

#include <ATen/Dispatch.h>
#include <c10/util/hash.h>

namespace fulgur::detail {
namespace {

/// Up to this, it is faster for each member to read all slots than to meet twice.
constexpr std::size_t most_bytes_summed_by_all = 64U << 10U;

std::span<std::byte> bytes_in(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

/// Gives `sums` the sums of the slots' numbers from `first` on.
template <class Number>
void add_slots(const SharedSlots& slots, std::size_t first, std::span<Number> sums) {
  const auto numbers_of = [&](int member) { return reinterpret_cast<const Number*>(slots.slot_of(member)) + first; };
  for (int member = 1; member < slots.members(); ++member) {
    const Number* earlier = member == 1 ? numbers_of(0) : sums.data();
    std::transform(earlier, earlier + sums.size(), numbers_of(member), sums.data(), std::plus<Number>());
  }
}

}  // namespace

void SharedCollectives::sum(const at::Tensor& tensor) {
  const auto copy = [](auto chunk, auto* slot) { std::ranges::copy(chunk, slot); };
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, tensor.scalar_type(), "sum",
                                  [&] { sum_in_chunks<scalar_t>(tensor, copy); });
}

void SharedCollectives::sum(std::span<const Addend> parts, const at::Tensor& sums) {
  auto part = parts.begin();
  std::int64_t taken = 0;
  sum_in_chunks<float>(sums, [&](std::span<float> chunk, float* slot) {
    for (const float* end = slot + chunk.size(); slot < end;) {
      const float* values = part->values.const_data_ptr<float>() + taken;
      const auto count = std::min<std::int64_t>(part->values.numel() - taken, end - slot);
      slot =
          std::transform(values, values + count, slot, [factor = part->factor](float value) { return value * factor; });
      taken += count;
      if (taken == part->values.numel()) ++part, taken = 0;
    }
  });
}

template <class Number>
void SharedCollectives::sum_in_chunks(const at::Tensor& sums, const auto& fill) {
  const std::uint64_t purpose = c10::get_hash(sums.numel(), static_cast<int>(sums.scalar_type()));
  std::span<Number> numbers(sums.data_ptr<Number>(), sums.numel());
  const auto members = static_cast<std::size_t>(slots_.members());
  while (!numbers.empty()) {
    const std::span chunk = numbers.first(std::min(numbers.size(), SharedSlots::slot_bytes / sizeof(Number)));
    numbers = numbers.subspan(chunk.size());
    fill(chunk, reinterpret_cast<Number*>(slots_.next_slot()));
    meet_(purpose);
    if (members == 2 || chunk.size_bytes() * members <= most_bytes_summed_by_all) {
      add_slots(slots_, 0, chunk);
      continue;
    }
    const auto start_of = [&](std::size_t member) { return chunk.size() * member / members; };
    const auto length_of = [&](std::size_t member) { return start_of(member + 1) - start_of(member); };
    add_slots(slots_, start_of(slots_.member()),
              std::span(reinterpret_cast<Number*>(slots_.next_slot()), length_of(slots_.member())));
    meet_(purpose);
    for (int member = 0; member < slots_.members(); ++member)
      std::memcpy(chunk.data() + start_of(member), slots_.slot_of(member), length_of(member) * sizeof(Number));
  }
}

void SharedCollectives::gather(const at::Tensor& row, const at::Tensor& rows) {
  std::vector<Wanted> wanted;
  wanted.reserve(slots_.members());
  for (int member = 0; member < slots_.members(); ++member)
    wanted.push_back({0, bytes_in(rows).subspan(member * row.nbytes(), row.nbytes())});
  exchange(bytes_in(row), row.nbytes(), wanted);
}

void SharedCollectives::all_to_all(const at::Tensor& parts, std::span<const std::int64_t> sizes,
                                   const at::Tensor& received) {
  std::vector<Wanted> wanted;
  std::span<std::byte> rest = bytes_in(received);
  for (const std::int64_t size : sizes) {
    const std::size_t bytes = size * parts.itemsize();
    wanted.push_back({slots_.member() * bytes, rest.first(bytes)});
    rest = rest.subspan(bytes);
  }
  exchange(bytes_in(parts), std::ranges::max(sizes) * sizes.size() * parts.itemsize(), wanted);
}

void SharedCollectives::exchange(std::span<const std::byte> own, std::size_t longest,
                                 std::span<const Wanted> by_member) {
  for (std::size_t start = 0; start < longest; start += SharedSlots::slot_bytes) {
    const std::size_t end = start + SharedSlots::slot_bytes;
    if (start < own.size()) std::memcpy(slots_.next_slot(), &own[start], std::min(end, own.size()) - start);
    meet_(longest);
    for (int member = 0; member < slots_.members(); ++member) {
      const auto& [first, target] = by_member[member];
      const std::size_t from = std::max(start, first);
      const std::size_t to = std::min(end, first + target.size());
      if (from < to) std::memcpy(&target[from - first], slots_.slot_of(member) + (from - start), to - from);
    }
  }
}

}  // namespace fulgur::detail
