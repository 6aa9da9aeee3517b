#include "dapl/dat1/convert.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace dapl::dat1 {
namespace {

/// Copies a field that is wider here, or whose two types differ only in their namespace.
template <class To, class From>
void copy(To& to, const From& from) {
    if constexpr (std::is_integral_v<To>) {
        static_assert(sizeof(To) >= sizeof(From));
        to = from;
    } else if constexpr (std::is_pointer_v<To>) {
        static_assert(std::is_pointer_v<From>);
        to = reinterpret_cast<To>(from);
    } else {
        static_assert(std::is_trivially_copyable_v<To> && sizeof(To) == sizeof(From));
        std::memcpy(&to, &from, sizeof(To));
    }
}

DAT_SEG_LENGTH saturate(DAT_VLEN length) {
    return static_cast<DAT_SEG_LENGTH>(std::min<DAT_VLEN>(length, UINT32_MAX));
}

// 2.0 inserted two subtypes, and so renumbered those after them.
constexpr DAT_UINT32 first_inserted = DAT_INVALID_HANDLE_CSP;
constexpr DAT_UINT32 second_inserted = DAT_INVALID_STATE_SRQ_SHUTDOWN;

DAT_UINT32 subtype_to_v1(DAT_UINT32 subtype) {
    if (subtype == first_inserted || subtype > DAT_THREAD_SAFETY_NOT_FOUND)
        return v1::DAT_NO_SUBTYPE;
    if (subtype == second_inserted)
        return v1::DAT_INVALID_STATE_SRQ_ERROR;
    return subtype - (subtype > first_inserted) - (subtype > second_inserted);
}

DAT_UINT32 type_to_v1(DAT_UINT32 type) {
    switch (type) {
    case DAT_NOT_IMPLEMENTED:
        return v1::DAT_NOT_IMPLEMENTED;
    case DAT_RESERVED_LMR:
        return v1::DAT_INVALID_PARAMETER;
    case DAT_PORT_IN_USE:
        return v1::DAT_CONN_QUAL_IN_USE;
    case DAT_COMM_NOT_SUPPORTED:
        return v1::DAT_MODEL_NOT_SUPPORTED;
    default:
        return type <= DAT_CONN_QUAL_UNAVAILABLE ? type : DAT_UINT32{v1::DAT_INTERNAL_ERROR};
    }
}

v1::DAT_DTO_COMPLETION_STATUS completion_to_v1(DAT_DTO_COMPLETION_STATUS status) {
    return status == DAT_DTO_ERR_LOCAL_MM_ERROR ? v1::DAT_RMR_OPERATION_FAILED
                                                : static_cast<v1::DAT_DTO_COMPLETION_STATUS>(status);
}

/// A 2.0 peer can cause extension events. Each becomes the event of 1.2 that releases the same resource.
v1::DAT_EVENT_NUMBER event_number_to_v1(DAT_UINT32 number) {
    if (number == DAT_IB_DTO_EVENT)
        return v1::DAT_DTO_COMPLETION_EVENT;
    if (number == DAT_IB_UD_CONNECTION_REQUEST_EVENT)
        return v1::DAT_CONNECTION_REQUEST_EVENT;
    if (number <= DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR || number == DAT_SOFTWARE_EVENT)
        return static_cast<v1::DAT_EVENT_NUMBER>(number);
    return v1::DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR;
}

/// The fields of an endpoint's attributes and parameters that convert the same way in both directions.
template <class To, class From>
void copy_ep_attr(To& to, const From& from) {
    copy(to.service_type, from.service_type);
    copy(to.qos, from.qos);
    copy(to.recv_completion_flags, from.recv_completion_flags);
    copy(to.request_completion_flags, from.request_completion_flags);
    copy(to.max_recv_dtos, from.max_recv_dtos);
    copy(to.max_request_dtos, from.max_request_dtos);
    copy(to.max_recv_iov, from.max_recv_iov);
    copy(to.max_request_iov, from.max_request_iov);
    copy(to.max_rdma_read_in, from.max_rdma_read_in);
    copy(to.max_rdma_read_out, from.max_rdma_read_out);
    copy(to.srq_soft_hw, from.srq_soft_hw);
    copy(to.max_rdma_read_iov, from.max_rdma_read_iov);
    copy(to.max_rdma_write_iov, from.max_rdma_write_iov);
    copy(to.ep_transport_specific_count, from.ep_transport_specific_count);
    copy(to.ep_transport_specific, from.ep_transport_specific);
    copy(to.ep_provider_specific_count, from.ep_provider_specific_count);
    copy(to.ep_provider_specific, from.ep_provider_specific);
}

template <class To, class From>
void copy_ep_param(To& to, const From& from) {
    copy(to.ia_handle, from.ia_handle);
    copy(to.local_ia_address_ptr, from.local_ia_address_ptr);
    copy(to.local_port_qual, from.local_port_qual);
    copy(to.remote_ia_address_ptr, from.remote_ia_address_ptr);
    copy(to.remote_port_qual, from.remote_port_qual);
    copy(to.pz_handle, from.pz_handle);
    copy(to.recv_evd_handle, from.recv_evd_handle);
    copy(to.request_evd_handle, from.request_evd_handle);
    copy(to.connect_evd_handle, from.connect_evd_handle);
    copy(to.srq_handle, from.srq_handle);
}

} // namespace

DAT_RETURN failure_to_v1(DAT_RETURN status) {
    return (status & (DAT_CLASS_ERROR | DAT_CLASS_WARNING)) | type_to_v1(DAT_GET_TYPE(status)) |
           subtype_to_v1(DAT_GET_SUBTYPE(status));
}

DAT_RETURN status_to_v2(DAT_RETURN status) {
    constexpr DAT_UINT32 undefined_type = DAT_NOT_IMPLEMENTED - DAT_ABORT;
    const DAT_UINT32 type = DAT_GET_TYPE(status);
    DAT_UINT32 subtype = DAT_GET_SUBTYPE(status);
    if (subtype <= v1::DAT_THREAD_SAFETY_NOT_FOUND) {
        subtype += subtype >= first_inserted;
        subtype += subtype >= second_inserted;
    } else {
        subtype = DAT_SUBTYPE_MASK;
    }
    return (type <= DAT_CONN_QUAL_UNAVAILABLE || type == DAT_NOT_IMPLEMENTED ? type : undefined_type) |
           subtype;
}

DAT_EP_PARAM_MASK ep_mask_to_v2(DAT_EP_PARAM_MASK mask) {
    // 2.0 inserted DAT_EP_FIELD_COMM, and moved the bits between it and the attributes up by one.
    constexpr DAT_EP_PARAM_MASK moved = (DAT_EP_FIELD_SRQ_HANDLE - 1) & ~(DAT_EP_FIELD_COMM - 1);
    return (mask & ~(moved | DAT_EP_FIELD_SRQ_HANDLE)) | (mask & moved) << 1;
}

DAT_EP_ATTR to_v2(const v1::DAT_EP_ATTR& from) {
    DAT_EP_ATTR to{};
    copy_ep_attr(to, from);
    to.max_message_size = saturate(from.max_message_size);
    to.max_rdma_size = saturate(from.max_rdma_size);
    return to;
}

DAT_EP_PARAM to_v2(const v1::DAT_EP_PARAM& from) {
    DAT_EP_PARAM to{};
    copy_ep_param(to, from);
    to.ep_attr = to_v2(from.ep_attr);
    return to;
}

v1::DAT_EVENT to_v1(const DAT_EVENT& from) {
    v1::DAT_EVENT to{event_number_to_v1(from.event_number), from.evd_handle};
    if (to.event_number == v1::DAT_DTO_COMPLETION_EVENT) {
        const auto& done = from.event_data.dto_completion_event_data;
        to.event_data.dto_completion_event_data = {done.ep_handle,
                                                   {.as_64 = done.user_cookie.as_64},
                                                   completion_to_v1(done.status),
                                                   done.transfered_length};
        return to;
    }
    // The data of every other event is the start of its 2.0 counterpart.
    std::memcpy(&to.event_data, &from.event_data, sizeof to.event_data);
    if (to.event_number == v1::DAT_RMR_BIND_COMPLETION_EVENT)
        to.event_data.rmr_completion_event_data.status =
            completion_to_v1(from.event_data.rmr_completion_event_data.status);
    return to;
}

v1::DAT_EP_STATE to_v1(DAT_EP_STATE state) {
    const bool has_paths =
        state == DAT_EP_STATE_CONNECTED_SINGLE_PATH || state == DAT_EP_STATE_CONNECTED_MULTI_PATH;
    return has_paths ? v1::DAT_EP_STATE_CONNECTED : static_cast<v1::DAT_EP_STATE>(state);
}

v1::DAT_IA_ATTR to_v1(const DAT_IA_ATTR& from) {
    v1::DAT_IA_ATTR to{};
    copy(to.adapter_name, from.adapter_name);
    copy(to.vendor_name, from.vendor_name);
    copy(to.hardware_version_major, from.hardware_version_major);
    copy(to.hardware_version_minor, from.hardware_version_minor);
    copy(to.firmware_version_major, from.firmware_version_major);
    copy(to.firmware_version_minor, from.firmware_version_minor);
    copy(to.ia_address_ptr, from.ia_address_ptr);
    copy(to.max_eps, from.max_eps);
    copy(to.max_dto_per_ep, from.max_dto_per_ep);
    copy(to.max_rdma_read_per_ep_in, from.max_rdma_read_per_ep_in);
    copy(to.max_rdma_read_per_ep_out, from.max_rdma_read_per_ep_out);
    copy(to.max_evds, from.max_evds);
    copy(to.max_evd_qlen, from.max_evd_qlen);
    copy(to.max_iov_segments_per_dto, from.max_iov_segments_per_dto);
    copy(to.max_lmrs, from.max_lmrs);
    copy(to.max_lmr_block_size, from.max_lmr_block_size);
    copy(to.max_lmr_virtual_address, from.max_lmr_virtual_address);
    copy(to.max_pzs, from.max_pzs);
    copy(to.max_message_size, from.max_message_size);
    copy(to.max_rdma_size, from.max_rdma_size);
    copy(to.max_rmrs, from.max_rmrs);
    copy(to.max_rmr_target_address, from.max_rmr_target_address);
    copy(to.max_srqs, from.max_srqs);
    copy(to.max_ep_per_srq, from.max_ep_per_srq);
    copy(to.max_recv_per_srq, from.max_recv_per_srq);
    copy(to.max_iov_segments_per_rdma_read, from.max_iov_segments_per_rdma_read);
    copy(to.max_iov_segments_per_rdma_write, from.max_iov_segments_per_rdma_write);
    copy(to.max_rdma_read_in, from.max_rdma_read_in);
    copy(to.max_rdma_read_out, from.max_rdma_read_out);
    copy(to.max_rdma_read_per_ep_in_guaranteed, from.max_rdma_read_per_ep_in_guaranteed);
    copy(to.max_rdma_read_per_ep_out_guaranteed, from.max_rdma_read_per_ep_out_guaranteed);
    copy(to.num_transport_attr, from.num_transport_attr);
    copy(to.transport_attr, from.transport_attr);
    copy(to.num_vendor_attr, from.num_vendor_attr);
    copy(to.vendor_attr, from.vendor_attr);
    return to;
}

v1::DAT_PROVIDER_ATTR to_v1(const DAT_PROVIDER_ATTR& from) {
    // 2.0 added its fields just before the last two.
    constexpr std::size_t shared = offsetof(v1::DAT_PROVIDER_ATTR, num_provider_specific_attr);
    static_assert(shared == offsetof(DAT_PROVIDER_ATTR, rdma_read_lmr_rmr_context_exposure));
    v1::DAT_PROVIDER_ATTR to{};
    std::memcpy(&to, &from, shared);
    to.dapl_version_major = 1;
    to.dapl_version_minor = 2;
    copy(to.completion_flags_supported, common(from.completion_flags_supported));
    copy(to.num_provider_specific_attr, from.num_provider_specific_attr);
    copy(to.provider_specific_attr, from.provider_specific_attr);
    return to;
}

v1::DAT_EP_PARAM to_v1(const DAT_EP_PARAM& from) {
    v1::DAT_EP_PARAM to{};
    copy_ep_param(to, from);
    to.ep_state = to_v1(from.ep_state);
    copy_ep_attr(to.ep_attr, from.ep_attr);
    to.ep_attr.max_message_size = from.ep_attr.max_message_size;
    to.ep_attr.max_rdma_size = from.ep_attr.max_rdma_size;
    return to;
}

v1::DAT_CNO_PARAM to_v1(const DAT_CNO_PARAM& from) {
    v1::DAT_CNO_PARAM to{from.ia_handle};
    if (from.proxy_type == DAT_PROXY_TYPE_AGENT)
        copy(to.agent, from.proxy.agent);
    return to;
}

v1::DAT_SRQ_PARAM to_v1(const DAT_SRQ_PARAM& from) {
    v1::DAT_SRQ_PARAM to{};
    copy(to, from);
    to.srq_state =
        from.srq_state == DAT_SRQ_STATE_OPERATIONAL ? v1::DAT_SRQ_STATE_OPERATIONAL : v1::DAT_SRQ_STATE_ERROR;
    return to;
}

v1::DAT_LMR_PARAM to_v1(const DAT_LMR_PARAM& from) {
    v1::DAT_LMR_PARAM to{};
    copy(to.mem_priv, common(from.mem_priv));
    copy(to.ia_handle, from.ia_handle);
    copy(to.mem_type, from.mem_type);
    copy(to.region_desc, from.region_desc);
    copy(to.length, from.length);
    copy(to.pz_handle, from.pz_handle);
    copy(to.lmr_context, from.lmr_context);
    copy(to.rmr_context, from.rmr_context);
    copy(to.registered_size, from.registered_size);
    copy(to.registered_address, from.registered_address);
    return to;
}

v1::DAT_RMR_PARAM to_v1(const DAT_RMR_PARAM& from) {
    const DAT_LMR_TRIPLET& range = from.lmr_triplet;
    return {from.ia_handle,
            from.pz_handle,
            {range.lmr_context, 0, range.virtual_address, range.segment_length},
            static_cast<v1::DAT_MEM_PRIV_FLAGS>(common(from.mem_priv)),
            from.rmr_context};
}

} // namespace dapl::dat1
