// Feeds arbitrary bytes to the parser of dat-conform's control messages.
#include "test/fuzz/require.hpp"
#include "tools/dat-conform/protocol.hpp"

#include <cstddef>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    const std::string bytes(reinterpret_cast<const char*>(data), size);
    // Also behind a valid start, which chance alone would rarely find.
    for (const std::string& input : {bytes, "DC" + std::string(1, char{conform::protocol_version}) + bytes}) {
        try {
            require(conform::encode(conform::parse_message(input)) == input);
        } catch (const conform::ProtocolError&) {
            continue;
        }
    }
    return 0;
}
