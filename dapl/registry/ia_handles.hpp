// A program knows an IA by a small number; its provider knows it by a pointer.
#pragma once

#include "dapl/registry/api.hpp"

#include <cstdint>

namespace dapl::registry {

/// No object lives in the first page, so one comparison tells NULL and IA numbers from a provider's handles.
constexpr std::uintptr_t ia_number_limit = 4096;

inline bool is_object(DAT_HANDLE handle) {
    return reinterpret_cast<std::uintptr_t>(handle) >= ia_number_limit;
}

/// Gives an IA a number, or null if all are taken. Numbers go round, so a closed one stays invalid for long.
DAT_IA_HANDLE assign_ia_number(DAT_HANDLE object);
void release_ia_number(DAT_IA_HANDLE number);

/// The provider's object for any handle, or null.
DAT_HANDLE object_of(DAT_HANDLE handle);

/// The number of an open IA, given that number or its object; otherwise null.
DAT_IA_HANDLE ia_number_of(DAT_HANDLE handle);

} // namespace dapl::registry
