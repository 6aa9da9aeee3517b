#include "dapl/dat1/ia_records.hpp"

#include <dat2/dat_ng.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <pthread.h>
#include <string_view>
#include <vector>

namespace dapl::dat1 {
namespace {

struct IaRecord {
    std::map<DAT_LMR_CONTEXT, DAT_LMR_HANDLE> lmrs;
    std::vector<v1::DAT_NAMED_ATTR> attributes;
};

std::mutex mutex;

/// Never destroyed: other threads and exit handlers may still be calling.
std::map<DAT_IA_HANDLE, IaRecord>& records = *[] {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
    return new std::map<DAT_IA_HANDLE, IaRecord>;
}();

bool offers_extension(const v1::DAT_NAMED_ATTR& attribute) {
    constexpr std::string_view names[] = {DAT_NG_ATTR_EXTENSION_INTERFACE,
                                          DAT_IB_ATTR_FETCH_AND_ADD,
                                          DAT_IB_ATTR_CMP_AND_SWAP,
                                          DAT_IB_ATTR_IMMED_DATA,
                                          DAT_IB_ATTR_UD,
                                          DAT_IB_ATTR_COUNTERS,
                                          DAT_NG_ATTR_DMABUF};
    return std::find(std::begin(names), std::end(names), attribute.name) != std::end(names);
}

} // namespace

void remember_lmr(DAT_IA_HANDLE ia, DAT_LMR_CONTEXT key, DAT_LMR_HANDLE lmr) {
    const std::lock_guard lock(mutex);
    records[ia].lmrs[key] = lmr;
}

void forget_lmr(DAT_IA_HANDLE ia, DAT_LMR_CONTEXT key, DAT_LMR_HANDLE lmr) {
    const std::lock_guard lock(mutex);
    const auto record = records.find(ia);
    if (record == records.end())
        return;
    // Another thread may have been given the key since it was freed.
    auto& lmrs = record->second.lmrs;
    if (const auto found = lmrs.find(key); found != lmrs.end() && found->second == lmr)
        lmrs.erase(found);
}

DAT_LMR_HANDLE find_lmr(DAT_IA_HANDLE ia, DAT_LMR_CONTEXT key) {
    const std::lock_guard lock(mutex);
    const auto record = records.find(ia);
    if (record == records.end())
        return nullptr;
    const auto found = record->second.lmrs.find(key);
    return found != record->second.lmrs.end() ? found->second : nullptr;
}

void hide_extensions(DAT_IA_HANDLE ia, v1::DAT_PROVIDER_ATTR& attr) {
    const std::lock_guard lock(mutex);
    auto& kept = records[ia].attributes;
    if (kept.empty())
        std::remove_copy_if(attr.provider_specific_attr,
                            attr.provider_specific_attr + attr.num_provider_specific_attr,
                            std::back_inserter(kept), offers_extension);
    attr.num_provider_specific_attr = static_cast<DAT_COUNT>(kept.size());
    attr.provider_specific_attr = kept.data();
}

void forget_ia(DAT_IA_HANDLE ia) {
    const std::lock_guard lock(mutex);
    records.erase(ia);
}

} // namespace dapl::dat1
