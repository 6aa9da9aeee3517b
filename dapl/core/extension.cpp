// dat_extension_op: unpacks the arguments of each extension and passes them on.
#include "dapl/core/calls.hpp"
#include "dapl/core/endpoint.hpp"

#include <dat2/dat_ng.h>
#include <tuple>

namespace dapl::core {
namespace {

template <class Type>
Type next(va_list arguments) {
    return va_arg(arguments, Type);
}

/// Reads the next arguments in order. Flags travel as int.
template <class... Types>
std::tuple<Types...> take(va_list arguments) {
    return std::tuple<Types...>{next<Types>(arguments)...};
}

DAT_COMPLETION_FLAGS completion_flags(int flags) {
    return static_cast<DAT_COMPLETION_FLAGS>(flags);
}

DAT_RETURN post_atomic(DAT_HANDLE handle, bool swaps, va_list arguments) {
    const auto operand = va_arg(arguments, DAT_UINT64);
    const DAT_UINT64 swap = swaps ? va_arg(arguments, DAT_UINT64) : 0;
    const auto [local, cookie, remote, flags] =
        take<DAT_LMR_TRIPLET*, DAT_DTO_COOKIE, DAT_RMR_TRIPLET*, int>(arguments);
    return ep_post_atomic(handle, operand, swaps ? &swap : nullptr, local, cookie, remote,
                          completion_flags(flags));
}

/// The registry passes the adapter's name in place of a handle.
void open_query(char* name, DAT_IA_HANDLE* result, DAT_IA_ATTR_MASK ia_mask, DAT_IA_ATTR* ia_attr,
                DAT_PROVIDER_ATTR_MASK provider_mask, DAT_PROVIDER_ATTR* provider_attr) {
    output(result, 2);
    require_argument(ia_attr != nullptr || provider_attr != nullptr, 4, "both attribute pointers are NULL");
    *result = handle_of(&Ia::open(name));
    ia_query(*result, nullptr, ia_attr != nullptr ? ia_mask : 0, ia_attr,
             provider_attr != nullptr ? provider_mask : 0, provider_attr);
}

void control_extension(DAT_HANDLE handle, DAT_EXTENDED_OP operation, va_list arguments) {
    switch (operation) {
    case DAT_IB_QUERY_COUNTERS_OP: {
        const auto [counter, values, reset] = take<int, DAT_UINT64*, int>(arguments);
        return query_counters(handle, counter, values, reset != 0);
    }
    case DAT_IB_PRINT_COUNTERS_OP: {
        const auto [counter, reset] = take<int, int>(arguments);
        return print_counters(handle, counter, reset != 0);
    }
    case DAT_IB_START_COUNTERS_OP:
    case DAT_IB_STOP_COUNTERS_OP: {
        // Counting is always on.
        resolve<Ia>(handle);
        const int type = va_arg(arguments, int);
        return require_argument(type >= DCNT_IA_CM && type <= DCNT_IA_DIAG, 3, "no such kind of counter");
    }
    case DAT_IB_UD_CM_FREE_OP:
        return resolve<Endpoint>(handle).forget_resolution(va_arg(arguments, DAT_CONTEXT).as_ptr);
    case DAT_IB_UD_AH_FREE_OP: {
        // Routes are shared and go with their PZ: programs keep sending through a copy of one that they
        // freed.
        const bool datagram = resolve<Endpoint>(handle).setup().datagram();
        const auto* address = va_arg(arguments, DAT_IB_ADDR_HANDLE*);
        return require_argument(datagram && address != nullptr && address->ah != nullptr, 3,
                                "not an address handle");
    }
    case DAT_IB_OPEN_QUERY_OP:
        return std::apply(open_query,
                          std::tuple_cat(std::tuple(static_cast<char*>(handle)),
                                         take<DAT_IA_HANDLE*, DAT_IA_ATTR_MASK, DAT_IA_ATTR*,
                                              DAT_PROVIDER_ATTR_MASK, DAT_PROVIDER_ATTR*>(arguments)));
    case DAT_IB_CLOSE_QUERY_OP:
        return ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
    case DAT_NG_LMR_CREATE_DMABUF_OP: {
        const auto [fd, offset, length, iova, pz, privileges, result, local_key, remote_key] =
            take<int, DAT_UINT64, DAT_VLEN, DAT_VADDR, DAT_PZ_HANDLE, int, DAT_LMR_HANDLE*, DAT_LMR_CONTEXT*,
                 DAT_RMR_CONTEXT*>(arguments);
        return lmr_create_dmabuf(handle, fd, offset, length, iova, pz,
                                 static_cast<DAT_MEM_PRIV_FLAGS>(privileges), result, local_key, remote_key);
    }
    default:
        require(live_header(handle) != nullptr, error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1),
                "the handle is NULL or freed");
        throw Refusal{error(DAT_NOT_IMPLEMENTED), "unknown extension"};
    }
}

} // namespace

DAT_RETURN extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP operation, va_list arguments) {
    switch (operation) {
    case DAT_IB_FETCH_AND_ADD_OP:
    case DAT_IB_CMP_AND_SWAP_OP:
        return post_atomic(handle, operation == DAT_IB_CMP_AND_SWAP_OP, arguments);
    case DAT_IB_RDMA_WRITE_IMMED_OP: {
        const auto [count, local, cookie, remote, immediate, flags] =
            take<DAT_COUNT, DAT_LMR_TRIPLET*, DAT_DTO_COOKIE, DAT_RMR_TRIPLET*, DAT_UINT32, int>(arguments);
        return ep_post_write_immediate(handle, count, local, cookie, remote, immediate,
                                       completion_flags(flags));
    }
    case DAT_IB_UD_SEND_OP: {
        const auto [count, local, peer, cookie, flags] =
            take<DAT_COUNT, DAT_LMR_TRIPLET*, DAT_IB_ADDR_HANDLE*, DAT_DTO_COOKIE, int>(arguments);
        return ep_post_datagram(handle, count, local, peer, cookie, completion_flags(flags));
    }
    default:
        return control("dat_extension_op", [&] { control_extension(handle, operation, arguments); });
    }
}

} // namespace dapl::core
