#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulgur {

/// The arrays of an `.npz` or safetensors file, by name. An `.npy` file has one array, which is named after the file:
/// `x` for `x.npy`. A folder stands for the `.npy` files in it. If `names` are given, only these arrays are read, and
/// each must be there.
///
/// Arrays of up to 64 MiB in all are copied, as are compressed and big-endian ones. The others point into the file,
/// which is mapped, so it may be larger than memory. If it is overwritten meanwhile, a Trainer stops with an error at
/// its next batch. Writing to a tensor doesn't change the file.
std::map<std::string, at::Tensor> load_arrays(const std::filesystem::path& path,
                                              const std::vector<std::string>& names = {});

/// The NumPy array `name` of such a file, if it is a list of strings, such as ids. They come as UTF-8.
std::vector<std::string> load_strings(const std::filesystem::path& path, const std::string& name);

}  // namespace fulgur
