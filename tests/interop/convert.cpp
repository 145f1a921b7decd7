// Loads a file and saves it again. Usage: convert FROM TO

#include <iostream>

#include <fulgur/state/files.h>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: convert FROM TO");
  fulgur::save_file(fulgur::load_file(argv[1]), argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
