#include "state/unpickle.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "base/scope.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

using Id = PickleNode::Id;
using Kind = PickleNode::Kind;
using Sizes = std::vector<std::int64_t>;

constexpr std::size_t max_dimensions = 64;
/// A view may repeat elements, as `expand` does, but whoever uses it then needs memory for all of them.
constexpr std::uint64_t max_repeated_elements = 1U << 28U;

void expect(bool condition) { require(condition, "it is damaged: the description of a tensor makes no sense."); }

/// The inverse of what protocols before 3 do to bytes: each is a code point, here in UTF-8.
State::Bytes latin1_bytes(std::string_view text) {
  State::Bytes bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<unsigned char>(text[i]);
    const bool is_pair = lead >= 0xC0 && i + 1 < text.size();
    bytes.data += static_cast<char>(is_pair ? lead << 6U | (static_cast<unsigned char>(text[++i]) & 0x3FU) : lead);
  }
  return bytes;
}

at::Tensor view_of(const at::Tensor& bytes, at::ScalarType dtype, std::int64_t offset, const Sizes& sizes,
                   const Sizes& strides) {
  expect(sizes.size() == strides.size() && sizes.size() <= max_dimensions && offset >= 0);
  const std::uint64_t available = bytes.nbytes() / c10::elementSize(dtype);
  std::uint64_t count = 1;
  std::uint64_t last = offset;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    std::uint64_t reach = 0;
    expect(sizes[i] >= 0 && strides[i] >= 0);
    expect(!__builtin_mul_overflow(count, std::max<std::int64_t>(sizes[i], 1), &count) &&
           !__builtin_mul_overflow(std::max<std::int64_t>(sizes[i] - 1, 0), strides[i], &reach) &&
           !__builtin_add_overflow(last, reach, &last));
  }
  require(count <= std::max(available, max_repeated_elements),
          "a tensor repeats its {} stored elements to make {}, and the limit for that is {}.", available, count,
          max_repeated_elements);
  if (std::ranges::count(sizes, 0) > 0) return at::empty(sizes, dtype);
  require(last < available, "it is damaged: a tensor reaches element {} of a storage that has {}.", last, available);
  return at::empty({0}, dtype).set_(bytes.storage(), offset, sizes, strides);
}

class Converter {
 public:
  Converter(const Pickle& pickle, const StorageLookup& lookup)
      : pickle_(pickle), lookup_(lookup), seen_(pickle.nodes.size()), open_(pickle.nodes.size()) {}

  State convert(Id id) {
    const PickleNode& node = pickle_[id];
    // A pickle can use one value many times, and a tree has a copy for each.
    bytes_ += node.bytes.size();
    require(++values_ <= 2 * pickle_.max_values && bytes_ <= Pickle::max_bytes,
            "it expands beyond the limit of {} values or {} MiB of text.", 2 * pickle_.max_values,
            Pickle::max_bytes >> 20U);
    if (node.items.empty()) return convert_node(node);

    // Objects may refer to each other in any way. That must not keep the weights beside them from loading.
    const bool repeats = open_[id] || (in_opaque_ && seen_[id] && !is_small(node));
    if (repeats || (in_opaque_ && depth_ >= max_state_depth)) return State::Opaque{"...", {}};
    require(depth_ < max_state_depth, "it nests deeper than the limit of {} levels.", max_state_depth);
    const ScopedValue deeper(depth_, depth_ + 1);
    seen_[id] = open_[id] = true;
    State result = convert_node(node);
    open_[id] = false;
    return result;
  }

 private:
  /// NumPy's scalars share their dtype objects, and paths may be used twice.
  bool is_small(const PickleNode& node) const {
    if (node.kind != Kind::Object) return false;
    const std::string& name = pickle_[node.items[PickleNode::Callable]].bytes;
    return name.starts_with("numpy.") || name.starts_with("pathlib.");
  }

  State convert_node(const PickleNode& node) {
    switch (node.kind) {
      case Kind::None:
        return {};
      case Kind::Bool:
        return node.integer != 0;
      case Kind::Integer:
        return node.integer;
      case Kind::Float:
        return node.real;
      case Kind::Text:
        return node.bytes;
      case Kind::Bytes:
        return State::Bytes{node.bytes};
      case Kind::List:
        return convert_all(node.items);
      case Kind::Tuple:
        return State::Tuple{convert_all(node.items)};
      case Kind::Dict:
        return convert_entries(node.items);
      case Kind::Global:
        return State::Opaque{node.bytes, {}};
      case Kind::Foreign:
        return State::Opaque{"persistent id", {}};
      case Kind::Object:
        break;
    }
    return convert_object(node);
  }

  State::List convert_all(std::span<const Id> ids) {
    State::List items;
    for (const Id id : ids) items.push_back(convert(id));
    return items;
  }

  State::Dict convert_entries(std::span<const Id> ids) {
    State::Dict entries;
    for (std::size_t i = 0; i + 1 < ids.size(); i += 2) {
      State key = convert(ids[i]);
      entries.emplace_back(std::move(key), convert(ids[i + 1]));
    }
    return entries;
  }

  State convert_object(const PickleNode& node) {
    std::string_view name = pickle_[node.items[PickleNode::Callable]].bytes;
    std::span<const Id> arguments = pickle_[node.items[PickleNode::Arguments]].items;
    if (name == "torch._tensor._rebuild_from_type_v2" && arguments.size() == 4) {  // A subclass of Tensor
      name = pickle_[arguments[0]].bytes;
      arguments = pickle_[arguments[2]].items;
    } else if (name == "copyreg._reconstructor" && arguments.size() == 3) {  // Any class, in protocols 0 and 1
      if (pickle_[arguments[2]].kind == Kind::Dict) return convert(arguments[2]);
      name = pickle_[arguments[0]].bytes;
      arguments = {};
    }
    if (auto tensor = name.starts_with("torch._utils._rebuild_") ? rebuild(name.substr(22), arguments) : std::nullopt) {
      return *std::move(tensor);
    }
    if (auto container = convert_container(name, arguments, node)) return *std::move(container);

    const ScopedValue inside(in_opaque_, true);
    State::Opaque object{std::string(name.substr(0, 256)), convert_all(arguments)};
    for (const Id part : {node.items[PickleNode::Elements], node.items[PickleNode::Attributes]}) {
      if (pickle_[part].kind != Kind::None) object.content.push_back(convert(part));
    }
    return object;
  }

  std::optional<State> convert_container(std::string_view name, std::span<const Id> arguments, const PickleNode& node) {
    if (const Id entries = node.items[PickleNode::Entries]; pickle_[entries].kind == Kind::Dict)
      return convert(entries);
    const PickleNode& first = pickle_[arguments.empty() ? 0 : arguments[0]];
    if (name == "collections.OrderedDict" || name == "collections.defaultdict" || name.ends_with(".AttributeDict")) {
      State::Dict entries;  // Python 2 passes them as a list of pairs.
      if (first.kind != Kind::List) return entries;
      for (const State& pair : convert_all(first.items)) entries.emplace_back(pair.items().at(0), pair.items().at(1));
      return entries;
    }
    if (name == "_codecs.encode" && first.kind == Kind::Text)
      return latin1_bytes(convert(arguments[0]).as<std::string>());
    if (name == "builtins.bytes" && arguments.empty()) return State::Bytes();
    // LibTorch tags its containers with their type, and its objects are nothing but attributes.
    if (name.starts_with("torch.jit._pickle.") && (first.kind == Kind::List || first.kind == Kind::Dict))
      return convert(arguments[0]);
    if (const Id members = node.items[PickleNode::Attributes];
        name.starts_with("__torch__.") && pickle_[members].kind == Kind::Dict)
      return convert(members);
    constexpr std::array wrappers{"builtins.bytearray", "builtins.frozenset", "builtins.set", "collections.Counter",
                                  "torch.Size"};
    if (arguments.size() == 1 && std::ranges::count(wrappers, name) > 0) return convert(arguments[0]);
    return std::nullopt;
  }

  /// Nothing for kinds of tensor that are kept as opaque: quantized, nested, and those on the meta device.
  std::optional<State> rebuild(std::string_view kind, std::span<const Id> arguments) {
    if (!lookup_) return State();
    expect(!arguments.empty());
    const ScopedValue as_usual(in_opaque_, false);
    const ScopedValue with_room(depth_, 0);
    const ScopedValue nested(rebuilds_, rebuilds_ + 1);
    expect(rebuilds_ <= 4);
    if (kind == "tensor" || kind == "tensor_v2") return rebuild_dense(arguments, false);
    if (kind == "tensor_v3") return rebuild_dense(arguments, true);
    if (kind == "sparse_tensor") return rebuild_sparse(arguments);
    if (kind.starts_with("parameter") || kind == "device_tensor_from_cpu_tensor") return convert(arguments[0]);
    return std::nullopt;
  }

  /// (storage, offset, sizes, strides, requires_grad, hooks, [dtype,] [flags])
  std::optional<State> rebuild_dense(std::span<const Id> arguments, bool has_dtype) {
    expect(arguments.size() >= (has_dtype ? 7 : 4));
    const std::optional<StorageId> storage = storage_id(pickle_, pickle_[arguments[0]]);
    expect(storage.has_value());
    std::optional<at::ScalarType> dtype = storage->dtype;
    if (has_dtype) {
      const std::string& name = pickle_[arguments[6]].bytes;
      dtype = dtype_from_python(name.substr(name.find('.') + 1));
      require(dtype.has_value(), "it has a tensor of type {:?}, which this LibTorch lacks.", name);
    }
    std::int64_t offset = 0;
    expect(!__builtin_add_overflow(storage->first_element, integer(arguments[1]), &offset));
    at::Tensor tensor = view_of(lookup_(*storage), *dtype, offset, integers(arguments[2]), integers(arguments[3]));
    if (const std::size_t place = has_dtype ? 7 : 6; arguments.size() > place) {
      const State flags = convert(arguments[place]);
      if (flags.find("conj") && tensor.is_complex()) tensor = tensor.conj();
      if (flags.find("neg")) tensor = at::_neg_view(tensor);
    }
    return tensor;
  }

  /// Python's (layout, (indices, values, sizes, [is_coalesced])), of which only the COO layout is made.
  std::optional<State> rebuild_sparse(std::span<const Id> arguments) {
    if (pickle_[arguments[0]].kind == Kind::Integer) {  // LibTorch's (layout, sizes, requires_grad, indices, values)
      if (integer(arguments[0]) != static_cast<std::int64_t>(at::kSparse)) return std::nullopt;
      expect(arguments.size() >= 5);
      return sparse_from(convert_all(std::array{arguments[3], arguments[4], arguments[1]}));
    }
    expect(arguments.size() == 2);
    const State layout = convert(arguments[0]);
    const auto* call = layout.get_if<State::Opaque>();
    if (call == nullptr || call->content.size() != 1 || call->content[0].as<Value>() != "torch.sparse_coo")
      return std::nullopt;
    return sparse_from(convert_all(pickle_[arguments[1]].items));
  }

  static at::Tensor sparse_from(const State::List& parts) {
    expect(parts.size() >= 3);
    const auto indices = parts[0].as<at::Tensor>();
    const auto values = parts[1].as<at::Tensor>();
    const auto sizes = parts[2].as<Sizes>();
    const bool coalesced = parts.size() > 3 && parts[3].as<std::optional<bool>>() == true;
    expect(indices.scalar_type() == at::kLong && indices.layout() == at::kStrided && values.layout() == at::kStrided &&
           std::ranges::all_of(sizes, [](std::int64_t size) { return size >= 0; }));
    at::_validate_sparse_coo_tensor_args(indices, values, sizes, coalesced);
    return at::_sparse_coo_tensor_unsafe(indices, values, sizes, values.options().layout(at::kSparse), coalesced);
  }

  std::int64_t integer(Id id) const {
    expect(pickle_[id].kind == Kind::Integer);
    return pickle_[id].integer;
  }

  Sizes integers(Id id) const {
    expect(pickle_[id].kind == Kind::Tuple && pickle_[id].items.size() <= max_dimensions);
    Sizes numbers;
    for (const Id item : pickle_[id].items) numbers.push_back(integer(item));
    return numbers;
  }

  const Pickle& pickle_;
  const StorageLookup& lookup_;
  std::vector<bool> seen_;
  std::vector<bool> open_;
  bool in_opaque_ = false;
  int depth_ = 0;
  int rebuilds_ = 0;
  std::size_t values_ = 0;
  std::uint64_t bytes_ = 0;
};

std::optional<StorageId> make_storage_id(std::string_view type, std::string_view key, std::int64_t elements) {
  type.remove_prefix(type.rfind('.') + 1);
  // The tensors of quantized storages stay opaque, but the older format has their bytes in line with the others.
  const auto dtype = type == "QInt32Storage" ? at::kInt : dtype_from_storage_class(type).value_or(at::kByte);
  const bool known = dtype_from_storage_class(type) || type == "UntypedStorage" || type.starts_with('Q');
  std::uint64_t bytes = 0;
  if (!known || key.size() > 256 || __builtin_mul_overflow(elements, c10::elementSize(dtype), &bytes))
    return std::nullopt;
  return StorageId{std::string(key), dtype, bytes};
}

/// Protocol 0 can only store the id's text: ('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 6)
std::optional<StorageId> storage_id_from_text(std::string_view id) {
  const std::vector<std::string_view> parts = split(id.substr(0, 512), '\'');
  if (parts.size() < 9 || parts[1] != "storage" || !parts[8].starts_with(", ")) return std::nullopt;
  const auto elements = parse_number<std::int64_t>(parts[8].substr(2, parts[8].find_first_of(",)", 2) - 2));
  return elements ? make_storage_id(parts[3], parts[5], *elements) : std::nullopt;
}

}  // namespace

// ("storage", class, key, device, elements, [(key, first element, elements) of a part])
std::optional<StorageId> storage_id(const Pickle& pickle, const PickleNode& node) {
  if (node.kind != Kind::Foreign) return std::nullopt;
  const PickleNode& id = pickle[node.items[0]];
  if (id.kind == Kind::Text) return storage_id_from_text(id.bytes);
  if (id.kind != Kind::Tuple || id.items.size() < 5 || pickle[id.items[0]].bytes != "storage") return std::nullopt;
  auto storage = make_storage_id(pickle[id.items[1]].bytes, pickle[id.items[2]].bytes, pickle[id.items[4]].integer);
  if (storage && id.items.size() > 5 && pickle[id.items[5]].items.size() == 3) {
    storage->first_element = pickle[pickle[id.items[5]].items[1]].integer;
  }
  return storage;
}

State unpickle(const Pickle& pickle, const StorageLookup& lookup) {
  return Converter(pickle, lookup).convert(pickle.root);
}

}  // namespace fulgur::detail
