// Reads files of data, and saves or prints what it got. Usage:
//   read_data arrays FILE OUT.pt [NAME...]
//   read_data strings FILE NAME
//   read_data images FOLDER OUT.pt OPTIONS_AS_JSON
//   read_data table FILE

#include <cmath>
#include <iostream>

#include <fulgur/data/arrays.h>
#include <fulgur/data/image_folder.h>
#include <fulgur/data/table.h>
#include <fulgur/state/files.h>

#include "config/json.h"

namespace {

using fulgur::State;
using fulgur::Value;
using Arguments = std::vector<std::string>;

void print_strings(const std::vector<std::string>& strings) {
  std::cout << fulgur::detail::to_json(Value::List(strings.begin(), strings.end())) << '\n';
}

void save_arrays(const Arguments& arguments) {
  State::Dict arrays;
  for (const auto& [name, tensor] : fulgur::load_arrays(arguments.at(1), {arguments.begin() + 3, arguments.end()}))
    arrays.emplace_back(name, tensor);
  fulgur::save_file(arrays, arguments.at(2));
}

void save_images(const Arguments& arguments) {
  const Value options = fulgur::detail::parse_json(arguments.at(3), 3);
  const fulgur::ImageFolder folder(arguments.at(1),
                                   fulgur::detail::read_new<fulgur::ImageFolder::Options>(options, ""));
  State::Dict samples;
  for (std::int64_t index = 0; index < folder.size(); ++index) {
    const auto [image, label] = folder.get({.index = index, .seed = static_cast<std::uint64_t>(index)});
    samples.emplace_back(folder.path(index).string(), State::List{image, label});
  }
  fulgur::save_file(samples, arguments.at(2));
}

/// Each column's name, and then its numbers if its name starts with "n", and its strings otherwise.
void print_table(const fulgur::Table& table) {
  for (const std::string& name : table.columns()) {
    print_strings({name});
    if (!name.starts_with('n')) {
      print_strings(table.strings(name));
      continue;
    }
    const at::Tensor numbers = table.column(name, at::kDouble);
    const auto* first = numbers.const_data_ptr<double>();
    std::cout << fulgur::detail::to_json(Value::List(first, first + table.size())) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const Arguments arguments(argv + 1, argv + argc);
  if (arguments.at(0) == "arrays") save_arrays(arguments);
  if (arguments.at(0) == "strings") print_strings(fulgur::load_strings(arguments.at(1), arguments.at(2)));
  if (arguments.at(0) == "images") save_images(arguments);
  if (arguments.at(0) == "table") print_table(fulgur::Table(arguments.at(1), {.missing = NAN}));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
