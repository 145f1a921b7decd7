// clang-format off
#include "tutorial/the-model.inc"
#include "tutorial/the-data.inc"
#include "tutorial/a-callback.inc"
#include "tutorial/training.inc"
