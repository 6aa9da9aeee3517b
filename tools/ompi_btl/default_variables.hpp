// Defaults for the library's variables, which it reads when an adapter opens.
#pragma once

#include <atomic>
#include <cstdlib>
#include <string>
#include <unistd.h>
#include <utility>
#include <vector>

namespace dapl::btl {

// Gives variables a value while it lives, unless the user has.
//
// Open MPI's other threads call getenv meanwhile, and setenv would free the list that they are reading. So
// this puts a longer copy in the place of the whole list, and never changes or frees either.
class DefaultVariables {
public:
    explicit DefaultVariables(const std::vector<std::pair<const char*, std::string>>& defaults) {
        for (const auto& [name, value] : defaults)
            if (!std::getenv(name))
                copy_->added.push_back(name + ('=' + value));
        for (char** entry = original_; entry && *entry; ++entry)
            copy_->entries.push_back(*entry);
        for (std::string& entry : copy_->added)
            copy_->entries.push_back(entry.data());
        copy_->entries.push_back(nullptr);
        std::atomic_ref(environ).store(copy_->entries.data());
    }
    DefaultVariables(const DefaultVariables&) = delete;
    DefaultVariables& operator=(const DefaultVariables&) = delete;
    // If somebody has added a variable meanwhile, the original may be gone, and the defaults stay.
    ~DefaultVariables() {
        char** ours = copy_->entries.data();
        std::atomic_ref(environ).compare_exchange_strong(ours, original_);
    }

private:
    struct Copy {
        std::vector<std::string> added;
        std::vector<char*> entries;
        const Copy* earlier;
    };

    static inline Copy* newest = nullptr; // keeps them all reachable
    char** const original_ = environ;
    Copy* const copy_ = newest = new Copy{.earlier = newest};
};

} // namespace dapl::btl
