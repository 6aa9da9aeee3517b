#include "tools/dat-conform/protocol.hpp"

namespace conform {
namespace {

constexpr std::string_view magic = "DC";
constexpr std::size_t header_size = 8;

bool well_formed(const Message& message) {
    switch (message.kind) {
    case Kind::start:
        return message.number >= 1 && message.number <= max_time_limit &&
               message.text.find(' ') != std::string::npos;
    case Kind::value:
        return message.number == 0;
    case Kind::verdict:
        return message.number <= static_cast<std::uint32_t>(Outcome::skipped);
    case Kind::finish:
        return message.number == 0 && message.text.empty();
    }
    return false;
}

} // namespace

std::string encode(const Message& message) {
    std::string bytes(magic);
    bytes += static_cast<char>(protocol_version);
    bytes += static_cast<char>(message.kind);
    for (int shift = 24; shift >= 0; shift -= 8)
        bytes += static_cast<char>(message.number >> shift);
    return bytes.append(message.text, 0, max_message_text);
}

Message parse_message(std::string_view bytes) {
    if (bytes.size() < header_size || !bytes.starts_with(magic))
        throw ProtocolError("the peer is not dat-conform");
    const auto byte = [&](std::size_t index) { return static_cast<std::uint8_t>(bytes[index]); };
    if (byte(2) != protocol_version)
        throw ProtocolError("the peer speaks version " + std::to_string(byte(2)) +
                            " of the control protocol, not " + std::to_string(protocol_version));
    if (bytes.size() - header_size > max_message_text)
        throw ProtocolError("the peer sent an oversized control message");

    Message message{static_cast<Kind>(byte(3)), 0, std::string(bytes.substr(header_size))};
    for (std::size_t index = 4; index < header_size; ++index)
        message.number = message.number << 8 | byte(index);
    if (!well_formed(message))
        throw ProtocolError("the peer sent a malformed control message");
    return message;
}

} // namespace conform
