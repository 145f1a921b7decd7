// Fulgur's side of data_files.py. Each mode prints one number. Usage:
//   data_files decode FOLDER   milliseconds of processor time to decode an image
//   data_files sample FOLDER   the same to make a normalized sample of 224 by 224 pixels
//   data_files table FILE      seconds of processor time to make a table the training data of `fulgur fit`
//   data_files load FILE       seconds to load a checkpoint
//   data_files save FILE       seconds to save a copy of it
//   data_files train FILE      the most megabytes of private memory in a shuffled epoch over the arrays x and y

#include <ctime>
#include <fstream>
#include <iostream>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "base/clock.h"
#include "formats/image_codecs.h"

namespace {

double seconds_for(const std::function<void()>& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

double milliseconds_an_image(const std::string& root, bool decode_only) {
  const fulgur::ImageFolder::Options options{
      .center_crop = {224}, .mean = {0.485, 0.456, 0.406}, .resize = {256}, .std = {0.229, 0.224, 0.225}};
  const fulgur::ImageFolder folder(root, options);
  const double seconds = seconds_for([&] {
    for (std::int64_t index = 0; index < folder.size(); ++index) {
      if (decode_only) fulgur::detail::read_image(folder.path(index), options.max_pixels, /*turns=*/true);
      if (!decode_only) folder.get({.index = index});
    }
  });
  return 1000 * seconds / static_cast<double>(folder.size());
}

double seconds_to_read(const std::string& table) {
  return seconds_for([&] { fulgur::FileDataModule({.id = "id", .target = "y", .train = table}).train_dataloader(); });
}

/// On the wall clock, since saving waits for the disk.
double seconds_for_checkpoint(const std::string& file, bool saves) {
  double start = fulgur::detail::now();
  const fulgur::State state = fulgur::load_file(file);
  if (saves) {
    start = fulgur::detail::now();
    fulgur::save_file(state, file + ".copy");
  }
  return fulgur::detail::now() - start;
}

double private_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssAnon:") {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

struct Samples {
  torch::Tensor x, y;
};

struct Linear : fulgur::Module<Samples> {
  explicit Linear(std::int64_t features) : layer(register_module("layer", torch::nn::Linear(features, 10))) {}

  fulgur::Loss training_step(const Samples& batch, const fulgur::Step& /*step*/) override {
    most_megabytes = std::max(most_megabytes, private_megabytes());
    return torch::nn::functional::cross_entropy(layer(batch.x), batch.y);
  }
  fulgur::Optimization configure_optimizers() override { return fulgur::optim::AdamW(parameters(), {}); }

  torch::nn::Linear layer;
  double most_megabytes = 0;
};

double megabytes_to_train(const std::string& file) {
  const auto arrays = fulgur::load_arrays(file);
  const Samples samples{arrays.at("x"), arrays.at("y")};
  Linear model(samples.x.size(1));
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .enable_checkpointing = false,
                           .enable_model_summary = false,
                           .enable_progress_bar = false,
                           .logger = false,
                           .max_epochs = 1});
  trainer.fit(model, fulgur::DataLoader<Samples>(samples, {.batch_size = 512, .shuffle = true}));
  return model.most_megabytes;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: data_files decode|sample|table|load|save|train PATH");
  const std::string mode = argv[1];
  if (mode == "train") {
    std::cout << megabytes_to_train(argv[2]) << '\n';
  } else if (mode == "table") {
    std::cout << seconds_to_read(argv[2]) << '\n';
  } else if (mode == "load" || mode == "save") {
    std::cout << seconds_for_checkpoint(argv[2], mode == "save") << '\n';
  } else {
    std::cout << milliseconds_an_image(argv[2], mode == "decode") << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
