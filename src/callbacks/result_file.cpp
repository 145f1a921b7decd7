#include "callbacks/result_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <list>
#include <optional>
#include <utility>

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>

#include <fulgur/config/to_value.h>
#include <fulgur/distributed/wire.h>

#include "base/file.h"
#include "base/messages.h"
#include "base/scope.h"
#include "config/json.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "loggers/csv.h"
#include "state/dtypes.h"
#include "state/formats.h"
#include "storage/mapped_file.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

/// What a spreadsheet can open.
constexpr std::int64_t most_table_columns = 16'384;
constexpr std::size_t written_piece = 1U << 20U;

std::string format_of_results(const std::filesystem::path& path) { return lowercase(path.extension().string()); }
bool is_result_table(const std::string& format) { return format == ".csv" || format == ".tsv"; }

/// Unless it would read back otherwise, as 007 does.
std::optional<std::int64_t> plain_integer(const std::string& words) {
  const auto number = parse_number<std::int64_t>(words);
  return number && std::to_string(*number) == words ? number : std::nullopt;
}

/// What all batches show of a column.
struct ColumnForm {
  std::string name{};
  std::vector<std::string> headers{};
  /// Unset for texts.
  std::optional<at::ScalarType> type{};
  /// The rows of all batches, and the largest of the other sizes.
  std::vector<std::int64_t> shape{0};
  /// Of texts.
  bool has_only_integers = true;
  std::size_t most_bytes = 1;

  static ColumnForm of(const ResultColumn& column) {
    ColumnForm form{.name = column.name, .headers = column.headers};
    if (column.values.defined()) form.type = column.values.scalar_type();
    if (column.values.defined()) form.shape.resize(column.values.dim());
    return form;
  }

  void add(const ResultColumn& column) {
    const at::Tensor& values = column.values;
    require(values.defined() ? values.scalar_type() == type && values.dim() == std::ssize(shape) : !type,
            "PredictionFile: {:?} has another type or number of dimensions in one batch than in another. Let the model "
            "return the same for all.",
            name);
    shape[0] += type ? values.size(0) : std::ssize(column.texts);
    for (std::int64_t dim = 1; dim < std::ssize(shape); ++dim) shape[dim] = std::max(shape[dim], values.size(dim));
    for (const std::string& words : column.texts) {
      has_only_integers = has_only_integers && plain_integer(words);
      most_bytes = std::max(most_bytes, words.size());
    }
  }

  std::int64_t width() const { return c10::multiply_integers(shape.begin() + 1, shape.end()); }

  at::Tensor padded(const at::Tensor& values) const {
    std::vector<std::int64_t> room;
    for (std::int64_t dim = values.dim() - 1; dim > 0; --dim)
      room.insert(room.end(), {0, shape[dim] - values.size(dim)});
    if (std::ranges::count(room, 0) == std::ssize(room)) return values;
    if (values.is_floating_point()) return at::constant_pad_nd(values, room, std::numeric_limits<double>::quiet_NaN());
    return at::constant_pad_nd(values, room, values.is_signed() ? -100 : 0);
  }
};

class ResultBatches {
 public:
  explicit ResultBatches(Spool& spool) : spool_(spool) {
    for_each([&](const ResultBatch& batch) {
      if (forms.empty()) std::ranges::transform(batch, std::back_inserter(forms), ColumnForm::of);
      require(std::ranges::equal(batch, forms, {}, &ResultColumn::name, &ColumnForm::name),
              "PredictionFile: one batch has other outputs than another. Let the model return the same for all.");
      for (std::size_t i = 0; i < forms.size(); ++i) forms[i].add(batch[i]);
    });
    require(!forms.empty(), "PredictionFile: nothing was predicted. Check the data, and limit_predict_batches.");
  }

  void for_each(const std::function<void(const ResultBatch&)>& visit) const {
    spool_.rewind();
    while (auto record = spool_.next()) visit(from_bytes<ResultBatch>(*std::move(record), at::kCPU));
  }

  std::vector<ColumnForm> forms;

 private:
  Spool& spool_;
};

// Tables

/// An apostrophe keeps a spreadsheet from running text as a formula. A number with a sign is none.
std::string text_cell(const std::string& words) {
  const std::size_t start = std::min(words.find_first_not_of(' '), words.size());
  const std::string_view rest = std::string_view(words).substr(start);
  const bool is_number =
      rest.find_first_of("+-") == 0 && rest.find_first_of("0123456789.") == 1 && parse_double(rest.substr(1));
  return quoted_if_needed(rest.find_first_of("=+-@\t\r") == 0 && !is_number ? '\'' + words : words);
}

/// Adds each row of `values` to its line, with as few digits as read back the same.
template <class Number>
void add_number_cells(const at::Tensor& values, char separator, std::vector<std::string>& lines) {
  const at::Tensor rows = values.to(c10::CppTypeToScalarType<Number>::value).contiguous();
  const auto* next = rows.const_data_ptr<Number>();
  const std::int64_t width = rows.numel() / std::ssize(lines);
  for (std::string& line : lines) {
    for (std::int64_t i = 0; i < width; ++i) (line += text("{}", *next++)) += separator;
  }
}

void add_cells(const ResultColumn& column, const ColumnForm& form, char separator, std::vector<std::string>& lines) {
  for (std::size_t row = 0; row < column.texts.size(); ++row) (lines[row] += text_cell(column.texts[row])) += separator;
  if (!form.type) return;
  const at::Tensor values = form.padded(column.values);
  if (form.type == at::kDouble) return add_number_cells<double>(values, separator, lines);
  if (values.is_floating_point()) return add_number_cells<float>(values, separator, lines);
  add_number_cells<std::int64_t>(values, separator, lines);
}

void write_result_table(const ResultBatches& batches, char separator, const Sink& sink) {
  const auto write_line = [&](std::string& line) {
    line.back() = '\n';
    sink(line);
  };
  std::string header;
  for (const ColumnForm& form : batches.forms) {
    for (std::int64_t i = 0; i < form.width(); ++i) {
      const std::string numbered = form.width() == 1 ? form.name : text("{}_{}", form.name, i);
      (header += text_cell(std::ssize(form.headers) == form.width() ? form.headers[i] : numbered)) += separator;
    }
  }
  write_line(header);
  batches.for_each([&](const ResultBatch& batch) {
    std::vector<std::string> lines(batch[0].values.defined() ? batch[0].values.size(0) : batch[0].texts.size());
    if (lines.empty()) return;
    for (std::size_t i = 0; i < batch.size(); ++i) add_cells(batch[i], batches.forms[i], separator, lines);
    std::ranges::for_each(lines, write_line);
  });
}

// Arrays

/// How an array holds texts that aren't all integers, each padded with zeros to the same length.
enum class TextElements { CodePoints, Utf8 };

std::string bytes_of_elements(const ResultColumn& column, const ColumnForm& form, TextElements texts) {
  if (form.type) return std::string(bytes_of(form.padded(column.values).contiguous()));
  std::string bytes;
  for (std::string words : column.texts) {
    if (form.has_only_integers) {
      append_bytes(bytes, *plain_integer(words));
    } else if (texts == TextElements::Utf8) {
      bytes += words.append(form.most_bytes - words.size(), '\0');
    } else {
      std::u32string characters = decode_utf8(words);
      characters.resize(form.most_bytes);
      for (const char32_t character : characters) append_bytes(bytes, character);
    }
  }
  return bytes;
}

void write_elements(const ResultBatches& batches, std::size_t column, TextElements texts, const Sink& sink) {
  batches.for_each(
      [&](const ResultBatch& batch) { sink(bytes_of_elements(batch[column], batches.forms[column], texts)); });
}

std::string npy_header_for(const ColumnForm& form) {
  const at::ScalarType type = form.type.value_or(at::kLong);
  char kind = c10::isSignedType(type) ? 'i' : 'u';
  if (type == at::kBool) kind = 'b';
  if (c10::isFloatingType(type)) kind = 'f';
  const std::string element =
      form.type || form.has_only_integers ? text("{}{}", kind, c10::elementSize(type)) : text("U{}", form.most_bytes);
  std::string sizes;
  for (const std::int64_t size : form.shape) sizes += text("{},", size);
  std::string fields = text("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", element, sizes);
  // With the 10 bytes before it, it ends at a multiple of 64.
  fields.append(-(fields.size() + 11) % 64, ' ') += '\n';
  std::string header(npy_signature);
  append_bytes(header, std::uint8_t{1}, std::uint8_t{0}, static_cast<std::uint16_t>(fields.size()));
  return header + fields;
}

void write_result_npy(const ResultBatches& batches, std::size_t column, const Sink& sink) {
  sink(npy_header_for(batches.forms[column]));
  write_elements(batches, column, TextElements::CodePoints, sink);
}

/// What a file of one array gets: the first of floats, or else the last.
std::size_t main_column(const std::vector<ColumnForm>& forms) {
  const auto has_floats = [](const ColumnForm& form) { return form.type && c10::isFloatingType(*form.type); };
  return std::min<std::size_t>(std::ranges::find_if(forms, has_floats) - forms.begin(), forms.size() - 1);
}

void write_result_npz(const ResultBatches& batches, const ResultColumn& classes, const Sink& sink) {
  ZipWriter zip(sink, "");
  for (std::size_t i = 0; i < batches.forms.size(); ++i)
    zip.add_pieces(batches.forms[i].name + ".npy", [&](const Sink& record) { write_result_npy(batches, i, record); });
  ColumnForm form;
  form.add(classes);
  if (!classes.texts.empty())
    zip.add(classes.name + ".npy", npy_header_for(form) + bytes_of_elements(classes, form, TextElements::CodePoints));
  zip.finish();
}

/// These formats' writers take whole tensors, so each is put together in a file beside `path`, and mapped.
void write_result_tensors(const ResultBatches& batches, const ResultColumn& classes, const std::filesystem::path& path,
                          const Sink& sink) {
  std::list<MappedFile> files;
  State::Dict tensors;
  for (std::size_t i = 0; i < batches.forms.size(); ++i) {
    const std::filesystem::path scratch = partial_name(text("{}.{}", path.string(), i));
    OutputFile file(scratch, OutputFile::Start::Empty);
    const AtExit nameless([&] { remove_files({scratch}); });
    write_elements(batches, i, TextElements::Utf8, [&](std::string_view bytes) { file.write(bytes); });
    ColumnForm form = batches.forms[i];
    if (!form.type && !form.has_only_integers) form.shape.push_back(static_cast<std::int64_t>(form.most_bytes));
    char* const start = const_cast<char*>(files.emplace_back(scratch).bytes().data());
    const at::ScalarType type = form.type.value_or(form.has_only_integers ? at::kLong : at::kByte);
    tensors.emplace_back(form.name, at::from_blob(start, form.shape, type));
  }
  const auto in_pieces = [&](std::string_view bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += written_piece) {
      sink(bytes.substr(at, written_piece));
      for (MappedFile& file : files) file.has_read(written_piece);
    }
  };
  if (format_of_results(path) == ".pt") {
    if (!classes.texts.empty()) tensors.emplace_back(classes.name, State::of(classes.texts));
    return write_torch_zip(tensors, in_pieces);
  }
  Value::Dict metadata;
  if (!classes.texts.empty()) metadata.emplace_back(classes.name, to_json(to_value(classes.texts)));
  write_safetensors(tensors, in_pieces, /*tied_once=*/false, std::move(metadata));
}

}  // namespace

void check_result_file(const std::filesystem::path& path, const ResultBatch& batch) {
  constexpr std::array<std::string_view, 4> of_arrays{".npy", ".npz", ".pt", ".safetensors"};
  const std::string format = format_of_results(path);
  require(
      is_result_table(format) || std::ranges::count(of_arrays, format) > 0,
      "PredictionFile: the name {:?} doesn't tell the format. End it in .csv, .tsv, .npy, .npz, .pt or .safetensors.",
      path.string());
  std::int64_t width = 0;
  for (const ResultColumn& column : batch)
    width += column.values.defined() ? c10::multiply_integers(column.values.sizes().slice(1)) : 1;
  require(!is_result_table(format) || width <= most_table_columns,
          "PredictionFile: each sample has {} values, and a table takes up to {}. Write arrays, such as an .npz file.",
          width, most_table_columns);
}

void write_result_file(const std::filesystem::path& path, Spool& batches, const std::vector<std::string>& classes) {
  const ResultBatches all(batches);
  const std::string format = format_of_results(path);
  const bool is_taken = std::ranges::count(all.forms, "classes", &ColumnForm::name) > 0;
  const ResultColumn listed{.name = is_taken ? "class_names" : "classes", .texts = classes};
  replace_file(path, [&](OutputFile& file) {
    std::string buffer;
    const Sink sink = [&](std::string_view bytes) {
      buffer += bytes;
      if (buffer.size() >= written_piece) file.write(std::exchange(buffer, {}));
    };
    if (is_result_table(format)) write_result_table(all, format == ".csv" ? ',' : '\t', sink);
    if (format == ".npy") write_result_npy(all, main_column(all.forms), sink);
    if (format == ".npz") write_result_npz(all, listed, sink);
    if (format == ".pt" || format == ".safetensors") write_result_tensors(all, listed, path, sink);
    file.write(buffer);
  });
}

}  // namespace fulgur::detail
