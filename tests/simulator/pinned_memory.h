#pragma once

// Host memory that a device copies from and to in its own time. Until the host has waited for such a copy, the pages of
// its block are protected, so that an early read of a download or write to an upload is caught.

#include <functional>

#include <c10/core/Allocator.h>

namespace fulgur::simulator {

c10::Allocator& pinned_allocator();
bool is_pinned(const void* address);

/// Runs `copy`, which reads or writes the pinned block at `address`, as the latest launch on `stream`.
void copy_with_pinned(const void* address, bool writes, int stream, const std::function<void()>& copy);

/// Gives the host back the blocks whose copies it has waited for.
void protect_pinned_memory();

/// What was wrong with the host's use of `address`, or null if that is no pinned memory.
const char* pinned_misuse(const void* address);

}  // namespace fulgur::simulator
