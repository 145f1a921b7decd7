// A safetensors file is the length of a JSON header, the header, and the tensors' bytes without gaps.

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "config/json.h"
#include "state/deferred.h"
#include "state/dtypes.h"
#include "state/formats.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {

struct SafetensorsEntry {
  std::array<std::int64_t, 2> data_offsets{-1, -1};
  std::string dtype{};
  std::vector<std::int64_t> shape{};
};

namespace {

constexpr std::uint64_t max_header_bytes = 16U << 20U;
constexpr std::string_view metadata_key = "__metadata__";

at::Tensor read_tensor(Input& input, const std::string& name, const SafetensorsEntry& entry) {
  const std::optional<at::ScalarType> dtype = dtype_from_safetensors(entry.dtype);
  require(dtype.has_value(), "the tensor {:?} has the type {:?}, which Fulgur can't read.", name, entry.dtype);
  auto bytes = static_cast<std::int64_t>(c10::elementSize(*dtype));
  const auto multiplies = [&](std::int64_t size) { return size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes); };
  require(entry.shape.size() <= 64 && std::ranges::all_of(entry.shape, multiplies) &&
              entry.data_offsets[1] >= entry.data_offsets[0] && bytes == entry.data_offsets[1] - entry.data_offsets[0],
          "it is damaged: the shape of {:?} doesn't fit its bytes.", name);
  require(std::cmp_less_equal(bytes, input.size() - input.position()), "it is truncated, within the tensor {:?}.",
          name);
  if (bytes == 0) return at::empty(entry.shape, *dtype);
  return at::empty({0}, *dtype).set_(take_bytes(input, bytes).storage(), 0, entry.shape);
}

Value read_header(Input& input) {
  const auto length = input.read<std::uint64_t>();
  require(length <= max_header_bytes, "its header has {} bytes, and the limit is {} MiB.", length,
          max_header_bytes >> 20U);
  return parse_json(input.read(length), 3);
}

}  // namespace

Value safetensors_metadata(const std::filesystem::path& path) {
  if (path.extension() != ".safetensors") return {};
  Value header;
  storage_of(path).read(path, [&](Input& input) {
    if (input.size() < 9 || input.read(9).back() != '{') return;
    input.seek(0);
    header = read_header(input);
  });
  return header.find(metadata_key) ? *header.find(metadata_key) : Value();
}

State read_safetensors(Input& input) {
  const Value header = read_header(input);
  std::vector<std::pair<std::string, SafetensorsEntry>> entries;
  for (const auto& [name, description] : read_dict(header, "its header")) {
    if (name != metadata_key) entries.emplace_back(name, read_new<SafetensorsEntry>(description, name));
  }
  std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.second.data_offsets; });

  const std::uint64_t start = input.position();
  State::Dict tensors;
  for (const auto& [name, entry] : entries) {
    require(std::cmp_equal(entry.data_offsets[0], input.position() - start),
            "it is damaged: the bytes of {:?} overlap others or leave a gap.", name);
    tensors.emplace_back(name, read_tensor(input, name, entry));
  }
  require(input.position() == input.size(), "it is damaged: {} bytes follow the last tensor.",
          input.size() - input.position());
  return tensors;
}

void write_safetensors(const State& state, const Sink& sink, bool tied_once, Value::Dict metadata) {
  std::vector<std::pair<std::string, at::Tensor>> tensors;
  metadata.emplace(metadata.begin(), "format", "pt");
  std::unordered_map<std::string, std::string> first_names;
  for (const auto& [key, value] : state.entries()) {
    const std::string name = key_text(key);
    const auto* tensor = value.get_if<at::Tensor>();
    require(tensor != nullptr && tensor->layout() == at::kStrided && safetensors_name(tensor->scalar_type()) &&
                name != metadata_key && is_utf8(name),
            "safetensors can't hold {:?}. It takes one dict of dense tensors of the common types; use .pt for more.",
            name);
    // Empty tensors all have the same address.
    const std::string first =
        tied_once && tensor->numel() > 0 ? first_names.try_emplace(view_identity(*tensor), name).first->second : name;
    if (first == name) tensors.emplace_back(name, tensor->detach());
    // As safetensors' own save_model notes it.
    if (first != name && std::ranges::count(std::views::keys(metadata), name) == 0) metadata.emplace_back(name, first);
  }
  // With the widest elements first, each tensor is aligned.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& entry) { return entry.second.element_size(); });

  Value::Dict entries{{std::string(metadata_key), std::move(metadata)}};
  std::int64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const std::int64_t begin = std::exchange(end, end + tensor.numel() * tensor.element_size());
    entries.emplace_back(
        name, to_value(SafetensorsEntry{
                  {begin, end}, std::string(*safetensors_name(tensor.scalar_type())), tensor.sizes().vec()}));
  }
  std::string header = to_json(entries);
  header.append(-header.size() % 8, ' ');
  require(header.size() <= max_header_bytes, "its header would pass the limit of {} MiB.", max_header_bytes >> 20U);
  std::string length;
  append_bytes(length, std::uint64_t{header.size()});
  sink(length + header);
  for (const auto& [name, tensor] : tensors)
    sink(bytes_of(fetched(tensor).cpu().resolve_conj().resolve_neg().contiguous()));
}

}  // namespace fulgur::detail
