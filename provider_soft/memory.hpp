// Regions and windows: each owns at most one key of the table.
#pragma once

#include "dapl/transport/device.hpp"
#include "provider_soft/engine.hpp"

#include <mutex>

namespace dapl::soft {

class KeyHolder {
public:
    explicit KeyHolder(Engine& engine) : engine_(engine) {
        const std::lock_guard held(engine_.lock);
        engine_.keys.reserve();
    }
    KeyHolder(const KeyHolder&) = delete;
    KeyHolder& operator=(const KeyHolder&) = delete;
    ~KeyHolder() {
        const std::lock_guard held(engine_.lock);
        withdraw();
        engine_.keys.unreserve();
    }

    [[nodiscard]] std::uint32_t key() const { return key_; }

    // These two need the engine's lock.

    void issue(Key key) noexcept {
        key.owner = this;
        key_ = engine_.keys.insert(key);
    }

    void withdraw() noexcept {
        // A peer may have invalidated the key, and its value may even have been drawn again since.
        if (Key* key = engine_.keys.find(std::exchange(key_, 0)); key != nullptr && key->owner == this)
            engine_.withdraw(*key);
    }

private:
    Engine& engine_;
    std::uint32_t key_ = 0;
};

class MemoryRegion final : public transport::Region {
public:
    MemoryRegion(Engine& engine, const Key& key) : holder_(engine) {
        const std::lock_guard held(engine.lock);
        holder_.issue(key);
    }

    [[nodiscard]] std::uint32_t local_key() const override { return holder_.key(); }
    [[nodiscard]] std::uint32_t remote_key() const override { return holder_.key(); }

private:
    KeyHolder holder_;
};

class MemoryWindow final : public transport::Window {
public:
    MemoryWindow(Engine& engine, const void* domain, transport::WindowScope scope)
        : holder_(engine), domain_(domain), scope_(scope) {}

    /// Needs the engine's lock.
    std::uint32_t bind(const transport::BindRequest& request, std::uint32_t qp_number) noexcept {
        holder_.withdraw();
        if (request.region != nullptr)
            holder_.issue({.access = request.access,
                           .base = request.address,
                           .length = request.length,
                           .domain = domain_,
                           .only_qp = scope_ == transport::WindowScope::qp ? qp_number : 0});
        return holder_.key();
    }

private:
    KeyHolder holder_;
    const void* domain_;
    transport::WindowScope scope_;
};

} // namespace dapl::soft
