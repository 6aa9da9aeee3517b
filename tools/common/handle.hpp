// Sole ownership of DAT objects.
#pragma once

#include <dat2/udat.h>

#include <utility>

namespace dapl::tools {

template <DAT_RETURN (*release)(DAT_HANDLE)>
class Handle {
public:
    Handle() = default;
    Handle(Handle&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
    Handle& operator=(Handle&& other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Handle() { reset(); }

    [[nodiscard]] DAT_HANDLE get() const { return handle_; }
    explicit operator bool() const { return handle_ != nullptr; }

    // Where a create call stores the new object.
    DAT_HANDLE* out() {
        reset();
        return &handle_;
    }

    // An object that cannot be freed yet goes with its IA.
    void reset() {
        if (handle_)
            release(std::exchange(handle_, nullptr));
    }

private:
    DAT_HANDLE handle_ = nullptr;
};

inline DAT_RETURN close_abruptly(DAT_IA_HANDLE ia) {
    return dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
}

using IaHandle = Handle<close_abruptly>;
using PzHandle = Handle<dat_pz_free>;
using EvdHandle = Handle<dat_evd_free>;
using EpHandle = Handle<dat_ep_free>;
using LmrHandle = Handle<dat_lmr_free>;
using PspHandle = Handle<dat_psp_free>;
using SrqHandle = Handle<dat_srq_free>;

} // namespace dapl::tools
