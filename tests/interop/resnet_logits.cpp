// The logits of the finetune example's network. Usage: resnet_logits WEIGHTS IMAGES.pt LOGITS.pt

#include <iostream>

#include <fulgur/fulgur.h>

#include "../../examples/finetune/resnet.h"

int main(int /*argc*/, char** argv) try {
  ResNet18 network;
  fulgur::load_state_dict(network, fulgur::load_file(argv[1]));
  network.eval();
  fulgur::save_file(network.logits(fulgur::load_file(argv[2]).as<torch::Tensor>()).detach(), argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
