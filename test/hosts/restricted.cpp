// Finding and opening adapters in a process that may not use netlink, or on a small stack.
#include "test/reliability/setting.hpp"

#include <dat2/dat_ng.h>

#include <climits>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace conform {
namespace {

/// Lists the adapters, into a list that is too short as well, and opens this one, one that is absent, and
/// others.
void find_adapters(const std::string& adapter) {
    DAT_COUNT count = 0;
    OK(dat_registry_list_providers(0, &count, nullptr));
    AT_LEAST(count, 2);
    setenv("DAT_ADAPTERS", ("openib-absent0-1," + adapter).c_str(), 1);
    const auto info = std::make_unique<DAT_PROVIDER_INFO>();
    DAT_PROVIDER_INFO* list = info.get();
    OK(dat_registry_list_providers(1, &count, &list));
    HOLDS(info->ia_name == adapter);
    for (std::string name :
         std::vector<std::string>{adapter, "soft-lo", "soft-127.0.0.0/8", "soft-localhost", "soft-eth99"}) {
        DAT_EVD_HANDLE async = nullptr;
        DAT_IA_HANDLE ia = nullptr;
        const bool absent = name == "soft-eth99";
        GIVES(dat_ia_open(name.data(), 8, &async, &ia), absent ? DAT_PROVIDER_NOT_FOUND : DAT_SUCCESS);
        if (absent)
            HOLDS(*dat_ng_last_error() != '\0');
        else
            OK(dat_ia_close(ia, gracefully));
    }
}

PAIRED_CHECK("netlink.refused", "Adapters are listed, open and connect where netlink sockets are refused") {
    forbid(SYS_socket, SECCOMP_RET_ERRNO | EAFNOSUPPORT, AF_NETLINK);
    find_adapters(t.adapter);
    t.converse(t.connected());
}

PAIRED_CHECK("netlink.fatal", "soft opens by any name and connects where asking for netlink is fatal") {
    forbid(SYS_socket, SECCOMP_RET_KILL_PROCESS, AF_NETLINK);
    // Where there are RDMA devices, rdma-core needs netlink to list them.
    if (access("/sys/class/infiniband_verbs", F_OK) != 0 && access("/dev/infiniband", F_OK) != 0) {
        DAT_COUNT count = 0;
        OK(dat_registry_list_providers(0, &count, nullptr));
    }
    for (const char* name : {"soft-lo", "soft-127.0.0.0/8", "soft-localhost"})
        Adapter(name).close();
    t.converse(t.connected());
}

CHECK("stack.first-calls", "A process's first calls, which read dat.conf and load providers, fit in 16 KiB") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip("a sanitizer's frames are several times as large");
#endif
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    EQUAL(pthread_attr_setstacksize(&attributes, std::max<std::size_t>(16 * KiB, PTHREAD_STACK_MIN)), 0);
    // Wide enough that no frame steps over it.
    EQUAL(pthread_attr_setguardsize(&attributes, MiB), 0);
    const auto body = [](void* adapter) -> void* {
        find_adapters(*static_cast<std::string*>(adapter));
        return nullptr;
    };
    pthread_t thread{};
    EQUAL(pthread_create(&thread, &attributes, body, &t.adapter), 0);
    pthread_join(thread, nullptr);
}

CHECK("descriptors.none-left", "Listing and opening adapters leaves no descriptor behind") {
    const std::size_t descriptors = open_descriptors().size();
    find_adapters(t.adapter);
    await("every descriptor to be closed", [&] { return open_descriptors().size() == descriptors; });
}

} // namespace
} // namespace conform
