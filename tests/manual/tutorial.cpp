// clang-format off
#include "guide/module/the-model.inc"
#include "guide/module/the-data.inc"
#include "guide/module/a-callback.inc"
#include "guide/module/training.inc"
