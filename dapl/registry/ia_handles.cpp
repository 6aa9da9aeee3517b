#include "dapl/registry/ia_handles.hpp"

#include <array>
#include <atomic>

namespace dapl::registry {
namespace {

// Without a lock, because providers look handles up while they hold their own. Slot 0 is NULL and stays
// empty.
std::array<std::atomic<DAT_HANDLE>, ia_number_limit> objects;
std::atomic<std::uintptr_t> numbers_tried;

} // namespace

DAT_IA_HANDLE assign_ia_number(DAT_HANDLE object) {
    const std::uintptr_t start = numbers_tried++;
    for (std::uintptr_t step = 0; step < ia_number_limit - 1; ++step) {
        const std::uintptr_t number = 1 + (start + step) % (ia_number_limit - 1);
        DAT_HANDLE empty = nullptr;
        if (objects[number].compare_exchange_strong(empty, object)) {
            numbers_tried += step;
            return DAT_UL_TO_IA_HANDLE(number);
        }
    }
    return nullptr;
}

void release_ia_number(DAT_IA_HANDLE number) {
    objects[DAT_IA_HANDLE_TO_UL(number)] = nullptr;
}

DAT_HANDLE object_of(DAT_HANDLE handle) {
    return is_object(handle) ? handle : objects[DAT_IA_HANDLE_TO_UL(handle)].load();
}

DAT_IA_HANDLE ia_number_of(DAT_HANDLE handle) {
    if (!is_object(handle))
        return object_of(handle) != nullptr ? handle : nullptr;
    // From the newest back. That is quicker, and it is right when a provider has reused the address of an IA
    // whose closing thread has not yet released the number.
    const std::uintptr_t newest = numbers_tried + ia_number_limit - 2;
    for (std::uintptr_t step = 0; step < ia_number_limit - 1; ++step)
        if (const std::uintptr_t number = 1 + (newest - step) % (ia_number_limit - 1);
            objects[number] == handle)
            return DAT_UL_TO_IA_HANDLE(number);
    return nullptr;
}

} // namespace dapl::registry

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE* other) {
    using namespace dapl::registry;
    if (other == nullptr)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    DAT_HANDLE found = is_object(handle) ? ia_number_of(handle) : object_of(handle);
    if (found == nullptr)
        return error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
    *other = found;
    return DAT_SUCCESS;
}
