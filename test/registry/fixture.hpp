// A dat.conf of the test's own.
#pragma once

#include "test/harness/catch.hpp"

#include <dat2/dat_ng.h>
#include <dat2/dat_registry.h>

#include <cstdlib>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

/// Makes `text` the registry's file while it lives.
class Config {
public:
    explicit Config(const std::string& text) : fd_(memfd_create("dat.conf", MFD_CLOEXEC)) {
        REQUIRE(write(fd_, text.data(), text.size()) == static_cast<ssize_t>(text.size()));
        // The registry reads again only when the name changes, and descriptors are reused.
        static std::size_t made = 0;
        path = "/proc/self/fd" + std::string(++made, '/') + std::to_string(fd_);
        setenv("DAT_OVERRIDE", path.c_str(), 1);
    }
    ~Config() { close(fd_); }
    Config(const Config&) = delete;
    Config& operator=(const Config&) = delete;

    std::string path;

private:
    int fd_;
};

inline std::string entry(const std::string& name, const std::string& data = "",
                         const std::string& library = MOCK, const std::string& kind = "u2.0 nonthreadsafe") {
    return name + ' ' + kind + " default \"" + library + "\" mock.1.0 \"" + data + "\" \"\"\n";
}

constexpr DAT_RETURN failure(DAT_RETURN_TYPE type, DAT_RETURN_SUBTYPE subtype = DAT_NO_SUBTYPE) {
    return DAT_CLASS_ERROR | static_cast<DAT_RETURN>(type) | static_cast<DAT_RETURN>(subtype);
}

inline bool mentions(const std::string& text, const std::string& part) {
    UNSCOPED_INFO("text: " << text);
    return text.find(part) != std::string::npos;
}
