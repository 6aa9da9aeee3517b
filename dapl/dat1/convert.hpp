// Conversions between DAT 1.2 and 2.0. Nothing that 1.2 has no name for passes in either direction.
#pragma once

#include "dapl/dat1/types.hpp"

#include <array>
#include <cstdint>

namespace dapl::dat1 {

/// A failure in the numbering of 1.2.
constexpr DAT_RETURN error(v1::DAT_RETURN_TYPE type, v1::DAT_RETURN_SUBTYPE subtype = v1::DAT_NO_SUBTYPE) {
    return DAT_CLASS_ERROR | static_cast<DAT_RETURN>(type) | static_cast<DAT_RETURN>(subtype);
}

DAT_RETURN failure_to_v1(DAT_RETURN status);

inline DAT_RETURN status_to_v1(DAT_RETURN status) {
    return status == DAT_SUCCESS || status == DAT_QUEUE_EMPTY ? status : failure_to_v1(status);
}

/// A value that 1.2 does not define becomes one that 2.0 does not define either.
DAT_RETURN status_to_v2(DAT_RETURN status);

// Flags have the same values in both versions. These drop the bits that only 2.0 gives a meaning.
inline DAT_COMPLETION_FLAGS common(DAT_COMPLETION_FLAGS flags) {
    return static_cast<DAT_COMPLETION_FLAGS>(flags & ~DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG);
}
inline DAT_MEM_PRIV_FLAGS common(DAT_MEM_PRIV_FLAGS flags) {
    return static_cast<DAT_MEM_PRIV_FLAGS>(flags & ~DAT_MEM_PRIV_EXTENSION_BASE);
}
inline DAT_EVD_FLAGS common(DAT_EVD_FLAGS flags) {
    return static_cast<DAT_EVD_FLAGS>(flags & ~DAT_EVD_EXTENSION_BASE);
}
inline DAT_CONNECT_FLAGS common(DAT_CONNECT_FLAGS flags) {
    return static_cast<DAT_CONNECT_FLAGS>(flags & ~DAT_CONNECT_MULTIPATH_REQUIRED_FLAG);
}

/// A list of segments in the layout of 2.0, on the stack.
class Segments {
public:
    /// Far more than any adapter takes in one transfer.
    static constexpr DAT_COUNT capacity = 256;

    /// Fails for a segment of 4 GiB or more. A NULL list or a negative count is left for the provider to
    /// judge.
    [[nodiscard]] DAT_RETURN assign(DAT_COUNT count, const v1::DAT_LMR_TRIPLET* list) {
        if (list == nullptr)
            return DAT_SUCCESS;
        if (count > capacity)
            return error(v1::DAT_INVALID_PARAMETER, v1::DAT_INVALID_ARG2);
        for (DAT_COUNT i = 0; i < count; ++i) {
            if (list[i].segment_length > UINT32_MAX)
                return error(v1::DAT_LENGTH_ERROR);
            storage_[i] = {list[i].virtual_address, static_cast<DAT_SEG_LENGTH>(list[i].segment_length),
                           list[i].lmr_context};
        }
        list_ = storage_.data();
        return DAT_SUCCESS;
    }

    DAT_LMR_TRIPLET* get() { return list_; }

private:
    DAT_LMR_TRIPLET* list_ = nullptr;
    std::array<DAT_LMR_TRIPLET, capacity> storage_;
};

DAT_EP_PARAM_MASK ep_mask_to_v2(DAT_EP_PARAM_MASK mask);
DAT_EP_ATTR to_v2(const v1::DAT_EP_ATTR& attr);
DAT_EP_PARAM to_v2(const v1::DAT_EP_PARAM& param);

v1::DAT_EVENT to_v1(const DAT_EVENT& event);
v1::DAT_EP_STATE to_v1(DAT_EP_STATE state);
v1::DAT_IA_ATTR to_v1(const DAT_IA_ATTR& attr);
v1::DAT_PROVIDER_ATTR to_v1(const DAT_PROVIDER_ATTR& attr);
v1::DAT_EP_PARAM to_v1(const DAT_EP_PARAM& param);
v1::DAT_CNO_PARAM to_v1(const DAT_CNO_PARAM& param);
v1::DAT_SRQ_PARAM to_v1(const DAT_SRQ_PARAM& param);
v1::DAT_LMR_PARAM to_v1(const DAT_LMR_PARAM& param);
v1::DAT_RMR_PARAM to_v1(const DAT_RMR_PARAM& param);

} // namespace dapl::dat1
