#pragma once

// The file formats, on bytes. The readers' errors speak of "it"; the caller adds which file that is.

#include <filesystem>

#include <fulgur/state/state.h>

#include "base/file.h"
#include "base/input.h"

namespace fulgur::detail {

enum class Contents { All, WithoutTensors };

/// Tells the format from the first bytes. Throws only `Error`, whatever the bytes are.
State read_state(Input& input, Contents contents = Contents::All);

/// The next `count` bytes as a flat tensor, which points into the input's mapping if it has one.
at::Tensor take_bytes(Input& input, std::uint64_t count);

State read_torch_zip(Input& input, Contents contents);
/// What torch.save wrote before PyTorch 1.6, and still does on request.
State read_torch_legacy(Input& input, Contents contents);
State read_safetensors(Input& input);

/// Writes only what `torch.load(weights_only=True)` accepts.
void write_torch_zip(const State& state, const Sink& sink);
/// Throws if that would, and reads no tensor.
void check_writable(const State& state);
bool is_writable(const at::Tensor& tensor);
/// A bare pickle without tensors, in which an opaque object of the type "module.name" is that name, and one of
/// "module.name()" a call.
std::string pickle_with_calls(const State& state);
void write_safetensors(const State& state, const Sink& sink, bool tied_once = false, Value::Dict metadata = {});
/// The texts in the header of a safetensors file. Null for any other file.
Value safetensors_metadata(const std::filesystem::path& path);

/// `load_file`, with a choice of what to read. Given the file's `mapping`, the tensors are read-only views of that, or
/// those of a folder `Deferred`. Throws `Unreadable` if the content is not at fault.
State read_state_file(const std::filesystem::path& path, Contents contents, MappedFile* mapping = nullptr);
/// `save_file` in torch.save's format, whatever the name.
void write_torch_file(const State& state, const std::filesystem::path& path, Existing existing);

}  // namespace fulgur::detail
