// Global identifiers, and the address of a queue pair on the fabric.
#pragma once

#include <array>
#include <cstdint>

namespace dapl::openib {

using Gid = std::array<std::uint8_t, 16>;

struct QpAddress {
    Gid gid{};
    std::uint16_t lid = 0;
    std::uint32_t number = 0;
    bool datagram = false;
};

} // namespace dapl::openib
