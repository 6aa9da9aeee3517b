#include "tools/ompi_btl/adapter.hpp"

#include "tools/common/dat_check.hpp"

#include <dat2/dat_ng.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <span>

namespace dapl::btl {
namespace {

using tools::check;

std::vector<std::string> registered_names() {
    DAT_COUNT count = 0;
    dat_registry_list_providers(0, &count, nullptr);
    std::vector<DAT_PROVIDER_INFO> entries(count);
    std::vector<DAT_PROVIDER_INFO*> places;
    places.reserve(count);
    for (DAT_PROVIDER_INFO& entry : entries)
        places.push_back(&entry);
    std::vector<std::string> names;
    if (count > 0 && dat_registry_list_providers(count, &count, places.data()) == DAT_SUCCESS)
        for (const DAT_PROVIDER_INFO& entry : std::span(entries).first(count))
            names.emplace_back(entry.ia_name);
    return names;
}

} // namespace

Adapter::Adapter(std::string adapter_name) : name(std::move(adapter_name)) {
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    check(dat_ia_open(name.data(), 64, &async_evd, ia.out()), "cannot open the adapter '" + name + "'");
    DAT_PROVIDER_ATTR about{};
    check(dat_ia_query(ia.get(), &async_evd, DAT_IA_FIELD_ALL, &limits, DAT_PROVIDER_FIELD_ALL, &about),
          "cannot query " + name);
    if (limits.max_srqs <= 0)
        throw std::runtime_error(name + " has no shared receive queues, which this transport needs");
    check(dat_pz_create(ia.get(), pz.out()), "cannot create a protection zone on " + name);
    address = tools::Address(limits.ia_address_ptr);

    std::map<std::string, std::string> attributes;
    for (const DAT_NAMED_ATTR& attribute :
         std::span(about.provider_specific_attr, about.num_provider_specific_attr))
        attributes[attribute.name] = attribute.value;
    provider = attributes[DAT_NG_ATTR_PROVIDER_NAME];
    has_atomics =
        attributes[DAT_IB_ATTR_FETCH_AND_ADD] == "TRUE" && attributes[DAT_IB_ATTR_CMP_AND_SWAP] == "TRUE";
}

Adapter Adapter::choose(bool job_is_on_one_host) {
    std::vector<std::string> names = registered_names();
    // Every device has a built-in name, while a stock dat.conf lists dozens that are absent, whose libraries
    // may complain aloud. So the file counts only when DAT_OVERRIDE has hidden the built-in names.
    if (!std::getenv("DAT_OVERRIDE"))
        std::erase_if(names, [](const std::string& candidate) {
            return !candidate.starts_with("openib-") && !candidate.starts_with("soft-");
        });
    const auto software = std::stable_partition(names.begin(), names.end(), [](const std::string& candidate) {
        return candidate != "soft" && !candidate.starts_with("soft-");
    });
    if (job_is_on_one_host)
        names.insert(software, "soft");
    for (const std::string& candidate : names) {
        try {
            Adapter adapter(candidate);
            if (job_is_on_one_host || !is_loopback(adapter.address))
                return adapter;
        } catch (const std::runtime_error&) {
            // The next may open.
        }
    }
    throw std::runtime_error("found no adapter that can reach the other ranks");
}

bool is_loopback(const tools::Address& address) {
    const std::string host = address.host();
    return host.starts_with("127.") || host == "::1";
}

} // namespace dapl::btl
