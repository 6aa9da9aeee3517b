// Reading the events of the IB extension.
#pragma once

#include "tools/dat-conform/fixture.hpp"

#include <cstring>

namespace conform {

inline DAT_IB_EXTENSION_EVENT_DATA extension_of(const DAT_EVENT& event) {
    DAT_IB_EXTENSION_EVENT_DATA data;
    std::memcpy(&data, event.event_extension_data, sizeof data);
    return data;
}

inline DAT_EVENT expect_extended(Evd evd, std::uint64_t number, DAT_IB_EXT_TYPE type, DAT_IB_DTOS operation,
                                 Here here = {}) {
    const DAT_EVENT event = evd.expect(DAT_IB_DTO_EVENT, here);
    const Completion& done = event.event_data.dto_completion_event_data;
    expect_equal("the completion's status", Shown(done.status), Shown(DAT_DTO_SUCCESS), here);
    expect_equal("the completion's cookie", Shown(done.user_cookie.as_64), Shown(number), here);
    expect_equal("the completion's operation", Shown(done.operation), Shown(operation), here);
    expect_equal("the extension's status", Shown(extension_of(event).status), Shown(DAT_OP_SUCCESS), here);
    expect_equal("the extension's type", Shown(extension_of(event).type), Shown(type), here);
    return event;
}

} // namespace conform
