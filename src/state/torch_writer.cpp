#include <bit>
#include <unordered_map>

#include <c10/util/strides.h>

#include "base/messages.h"
#include "base/scope.h"
#include "formats/pickle.h"
#include "formats/zip.h"
#include "state/deferred.h"
#include "state/dtypes.h"
#include "state/formats.h"
#include "state/tree.h"
#include "state/unpickle.h"

namespace fulgur::detail {
namespace {

/// Writes protocol 2, with the opcodes that Python's restricted loader knows. See Python's module pickletools.
class Pickler {
 public:
  explicit Pickler(const State& state, bool writes_calls = false) : writes_calls_(writes_calls) {
    write(state);
    bytes_ += '.';
    if (writes_calls) return;
    // What is written must be readable.
    const std::size_t max_values = Pickle::max_values_for(storages_.size());
    require(values_ <= max_values && bytes_.size() <= Pickle::max_bytes,
            "it has more than {} values or {} MiB of text, which is the limit. Keep long lists in tensors.", max_values,
            Pickle::max_bytes >> 20U);
  }

  const std::string& bytes() const { return bytes_; }

  /// The tensors whose elements are the storages "0", "1", ...
  const std::vector<at::Tensor>& storages() const { return storages_; }

  /// A view is stored without the rest of its storage, and in its own layout if that has no gaps.
  static bool keeps_layout(const at::Tensor& tensor) { return tensor.is_non_overlapping_and_dense(); }

 private:
  void write(const State& state) {
    const ScopedValue deeper(depth_, depth_ + 1);
    require(depth_ < max_state_depth, "it nests deeper than the limit of {} levels.", max_state_depth);
    ++values_;
    if (const auto* entries = state.get_if<State::Dict>()) {
      bytes_ += "}(";
      for (const auto& [key, value] : *entries) {
        write(key);
        write(value);
      }
      bytes_ += 'u';
    } else if (const auto* items = state.get_if<State::List>()) {
      write_between("](", *items, "e");
    } else if (const auto* tuple = state.get_if<State::Tuple>()) {
      write_between("(", tuple->items, "t");
    } else if (const auto* tensor = state.get_if<at::Tensor>()) {
      write_tensor(*tensor);
    } else if (writes_calls_ && state.get_if<State::Opaque>()) {
      write_object(*state.get_if<State::Opaque>());
    } else if (state.get_if<State::Opaque>()) {
      fail("it holds {}, which only Python can write. Erase or replace that entry.", kind_of(state));
    } else {
      write_atom(state);
    }
  }

  void write_atom(const State& state) {
    if (const auto* text = state.get_if<std::string>()) {
      is_utf8(*text) ? write_text(*text) : write_bytes(*text);
    } else if (const auto* raw = state.get_if<State::Bytes>()) {
      write_bytes(raw->data);
    } else if (const auto* real = state.get_if<double>()) {
      append_bytes(bytes_, 'G', __builtin_bswap64(std::bit_cast<std::uint64_t>(*real)));
    } else if (const auto* whole = state.get_if<std::int64_t>()) {
      write_integer(*whole);
    } else if (const auto* flag = state.get_if<bool>()) {
      bytes_ += *flag ? '\x88' : '\x89';
    } else {
      bytes_ += 'N';
    }
  }

  void write_between(std::string_view opening, const State::List& items, std::string_view closing) {
    bytes_ += opening;
    for (const State& item : items) write(item);
    bytes_ += closing;
  }

  void write_integer(std::int64_t number) {
    if (std::in_range<std::int32_t>(number)) {
      append_bytes(bytes_, 'J', static_cast<std::int32_t>(number));
    } else {
      append_bytes(bytes_, '\x8A', '\x08', number);
    }
  }

  void write_integers(at::IntArrayRef numbers) {
    bytes_ += '(';
    for (const std::int64_t number : numbers) write_integer(number);
    bytes_ += 't';
    values_ += numbers.size() + 1;
  }

  void write_text(std::string_view text) {
    append_bytes(bytes_, 'X', static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }

  void write_global(std::string_view module, std::string_view name) { bytes_ += text("c{}\n{}\n", module, name); }

  void write_call(std::string_view module, std::string_view name, const auto& write_arguments) {
    write_global(module, name);
    bytes_ += '(';
    write_arguments();
    bytes_ += "tR";
    values_ += 8;  // The call and its fixed arguments, or more.
  }

  void write_object(const State::Opaque& object) {
    const std::string_view path = std::string_view(object.type).substr(0, object.type.find('('));
    write_global(path.substr(0, path.rfind('.')), path.substr(path.rfind('.') + 1));
    if (object.type.ends_with("()")) write_between("(", object.content, "tR");
  }

  void write_bytes(std::string_view raw) {
    // Pickles before protocol 3 hold bytes as code points below 256.
    std::u32string code_points;
    for (const char byte : raw) code_points += static_cast<unsigned char>(byte);
    write_call("_codecs", "encode", [&] {
      write_text(encode_utf8(code_points));
      write_text("latin1");
    });
  }

  void write_tensor(const at::Tensor& tensor) {
    if (tensor.is_sparse()) return write_sparse(tensor);
    require(is_writable(tensor),
            "it holds a quantized, nested, compressed or meta tensor. Convert that to a dense one.");
    const std::optional<std::string_view> typed = storage_class(tensor.scalar_type());
    write_call("torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3", [&] {
      write_storage(tensor, typed);
      write_integer(0);
      write_integers(tensor.sizes());
      write_integers(keeps_layout(tensor) ? tensor.strides()
                                          : at::IntArrayRef(c10::contiguous_strides(tensor.sizes())));
      bytes_ += '\x89';
      write_call("collections", "OrderedDict", [] {});
      if (!typed) write_global("torch", python_name(tensor.scalar_type()));
    });
  }

  void write_storage(const at::Tensor& tensor, std::optional<std::string_view> typed) {
    const auto [known, is_new] = keys_.emplace(view_identity(tensor), storages_.size());
    if (is_new) storages_.push_back(tensor);
    bytes_ += '(';
    write_text("storage");
    write_global(typed ? "torch" : "torch.storage", typed.value_or("UntypedStorage"));
    write_text(std::to_string(known->second));
    write_text("cpu");
    write_integer(tensor.numel() * (typed ? 1 : tensor.element_size()));
    bytes_ += "tQ";
  }

  void write_sparse(const at::Tensor& tensor) {
    write_call("torch._utils", "_rebuild_sparse_tensor", [&] {
      write_call("torch.serialization", "_get_layout", [&] { write_text("torch.sparse_coo"); });
      bytes_ += '(';
      write_tensor(tensor._indices());
      write_tensor(tensor._values());
      write_call("torch", "Size", [&] { write_integers(tensor.sizes()); });
      write_atom(tensor.is_coalesced());
      bytes_ += 't';
    });
  }

  bool writes_calls_;
  std::string bytes_ = "\x80\x02";
  std::vector<at::Tensor> storages_;
  std::unordered_map<std::string, std::size_t> keys_;
  std::size_t values_ = 1;
  int depth_ = 0;
};

}  // namespace

bool is_writable(const at::Tensor& tensor) {
  return tensor.is_sparse() ||
         (tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested() && !tensor.is_meta());
}

void check_writable(const State& state) { const Pickler trial(state); }

std::string pickle_with_calls(const State& state) { return Pickler(state, /*writes_calls=*/true).bytes(); }

void write_torch_zip(const State& state, const Sink& sink) {
  const Pickler pickler(state);
  ZipWriter zip(sink);
  zip.add("data.pkl", pickler.bytes());
  zip.add("byteorder", "little");
  for (std::size_t key = 0; key < pickler.storages().size(); ++key) {
    // One at a time, so that at most one tensor is ever copied.
    const at::Tensor tensor = fetched(pickler.storages()[key]).detach();
    const at::Tensor dense = Pickler::keeps_layout(tensor) ? tensor : tensor.contiguous();
    zip.add(text("data/{}", key), bytes_of(dense.cpu().resolve_conj().resolve_neg()));
  }
  zip.add("version", "3\n");
  zip.finish();
}

}  // namespace fulgur::detail
