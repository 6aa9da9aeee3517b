// Any bytes as one of dat-conform's control messages, and as the transaction plan that one may carry.
#include "tools/dat-conform/plans.hpp"
#include "tools/dat-conform/protocol.hpp"

#include <cstdlib>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    const std::string_view bytes(reinterpret_cast<const char*>(data), size);
    try {
        const conform::Message message = conform::parse_message(bytes);
        if (conform::encode(message) != bytes)
            std::abort();
        conform::check_bounds(conform::from_argument<conform::TransactionPlan>(message.text));
    } catch (const conform::ProtocolError&) {
        return 0;
    } catch (const std::invalid_argument&) {
        return 0;
    }
    return 0;
}
