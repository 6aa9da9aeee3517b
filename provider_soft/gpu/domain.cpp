#include "provider_soft/gpu/domain.hpp"

#include "dapl/support/log.hpp"
#include "dapl/transport/error.hpp"

#include <algorithm>

namespace dapl::soft {
namespace {

const GpuDomain& gpu_domain_of(const Key& key) {
    return *static_cast<const GpuDomain*>(key.domain);
}

/// The queue pair's protection, as it applies to this key.
Protection applied_to(Protection protection, std::uint32_t value) {
    const Key* key = protection.keys->find(value, protection.user);
    if (key != nullptr && key->is_on_gpu() && gpu_domain_of(*key).domain == protection.domain)
        protection.domain = key->domain;
    return protection;
}

} // namespace

std::unique_ptr<GpuDomain> GpuDomain::create(const void* domain, void* address, std::uint64_t length,
                                             std::uint32_t access) {
    using transport::Error;
    using transport::Fault;
    const std::string refusal = concat("cannot register ", length, " bytes at ", hex(address), ": ");
    try {
        const cuda::Driver* driver = cuda::Driver::if_loaded();
        const cuda::Allocation found = driver != nullptr ? driver->describe(address) : cuda::Allocation{};
        if (found.memory_type == 0)
            throw Error(Fault::bad_argument,
                        concat(refusal, "not all of it is ",
                               (access & ~transport::access::remote_read) != 0 ? "writable" : "readable",
                               " host memory, and it is not the memory of a CUDA device"));
        if (!within(found.start, found.size, reinterpret_cast<std::uintptr_t>(address), length))
            throw Error(Fault::bad_argument, refusal + "it runs past the end of its CUDA allocation");
        if (found.memory_type == cuda::api::host_memory)
            return nullptr;
        if ((access & transport::access::remote_atomic) != 0)
            throw Error(Fault::unsupported, refusal + "the soft provider cannot do atomic operations on GPU "
                                                      "memory; leave out DAT_IB_MEM_PRIV_REMOTE_ATOMIC");
        Staging& staging = Staging::of(*driver, driver->context_of(found));
        cuda::make_copies_synchronous(address);
        return std::make_unique<GpuDomain>(domain, staging);
    } catch (const cuda::Error& failure) {
        throw Error(failure.is_out_of_memory() ? Fault::exhausted : Fault::unsupported,
                    refusal + failure.what());
    }
}

Permission GpuDomain::adopt(Permission permission) const {
    permission.access = (permission.access & ~transport::access::remote_atomic) | gpu_memory;
    permission.domain = this;
    return permission;
}

const Key* gpu_key_for(const Protection& protection, const Segment& segment, std::uint32_t access) noexcept {
    return applied_to(protection, segment.key).key_for(segment, access | gpu_memory);
}

GpuPiece gpu_piece(const Protection& protection, const Buffer& buffer, std::uint32_t offset) noexcept {
    const Segment rest = buffer.from(offset);
    const Key* key = rest.length != 0 ? gpu_key_for(protection, rest, buffer.access) : nullptr;
    return key != nullptr ? GpuPiece{&gpu_domain_of(*key).staging, rest.address, rest.length} : GpuPiece{};
}

bool allows_with_gpu(const Protection& protection, const Buffer& buffer) noexcept {
    return std::ranges::all_of(buffer.list(), [&](const Segment& segment) {
        return applied_to(protection, segment.key).allows({&segment, 1, buffer.access});
    });
}

Violation violation_with_gpu(const Protection& protection, const Segment& segment,
                             std::uint32_t access) noexcept {
    return applied_to(protection, segment.key).violation(segment, access);
}

} // namespace dapl::soft
