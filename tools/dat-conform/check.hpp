// How a check is declared, and how it states what it expects.
//
// A check runs in processes of its own, so an unmet expectation simply reports and ends the process.
// That works from any thread, and never calls again into a library that has just misbehaved.
#pragma once

#include "tools/dat-conform/calls.hpp"

#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

namespace conform {

class Side;

struct Check {
    const char* name;
    const char* rule;
    void (*body)(Side&);
    bool paired;        // runs as an active and a passive end
    bool listed = true; // otherwise it runs only as a subcommand
};

std::vector<Check>& all_checks();

struct Registration {
    explicit Registration(const Check& check) { all_checks().push_back(check); }
};

#define CONFORM_DECLARE_AT(number, name, rule, paired)                                                       \
    static void check_##number(Side&);                                                                       \
    static const Registration registration_##number({name, rule, check_##number, paired});                   \
    static void check_##number([[maybe_unused]] Side& t)
#define CONFORM_DECLARE(number, name, rule, paired) CONFORM_DECLARE_AT(number, name, rule, paired)

// The body that follows gets its Side as `t`. A paired body runs at both ends.
#define CHECK(name, rule) CONFORM_DECLARE(__COUNTER__, name, rule, false)
#define PAIRED_CHECK(name, rule) CONFORM_DECLARE(__COUNTER__, name, rule, true)

// As a default argument, the place of the call.
struct Here {
    Here(const char* at_file = __builtin_FILE(), int at_line = __builtin_LINE())
        : file(at_file), line(at_line) {}
    const char* file;
    int line;
};

[[noreturn]] void fail(const std::string& reason, Here here = {});
[[noreturn]] void skip(const std::string& reason);
// Skips the check unless the adapter has the capability.
void require(bool present, const char* capability);
// Adds a line to what a check that passes reports.
void note(const std::string& line);

// A number, handle or enumerator that knows how to show itself in a failure.
struct Shown {
    template <class T, class = std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>>
    explicit Shown(T number) : value(static_cast<std::uint64_t>(number)) {}
    explicit Shown(const void* pointer);
    explicit Shown(std::nullptr_t) : Shown(static_cast<const void*>(nullptr)) {}
    explicit Shown(DAT_EVENT_NUMBER event);
    explicit Shown(DAT_DTO_COMPLETION_STATUS status);
    explicit Shown(DAT_EP_STATE state);

    [[nodiscard]] std::string text() const;

    std::uint64_t value;
    enum class Style { number, pointer, event, status, state } style = Style::number;
};

void expect_result(const char* call, DAT_RETURN actual, DAT_RETURN expected, Here here = {});
void expect_equal(const char* subject, Shown actual, Shown expected, Here here = {});
void expect_at_least(const char* subject, std::int64_t actual, std::int64_t least, Here here = {});
void expect_true(const char* claim, bool holds, Here here = {});

inline bool is(DAT_RETURN result, DAT_RETURN_TYPE type) {
    return DAT_GET_TYPE(result) == static_cast<DAT_UINT32>(type);
}

// GIVES compares the subtype only if the expected value has one.
#define GIVES(call, expected) expect_result(#call, call, expected)
#define OK(...) expect_result(#__VA_ARGS__, __VA_ARGS__, DAT_SUCCESS)
#define EQUAL(actual, expected) expect_equal(#actual, Shown(actual), Shown(expected))
#define AT_LEAST(actual, least) expect_at_least(#actual, actual, least)
#define HOLDS(...) expect_true(#__VA_ARGS__, __VA_ARGS__)

} // namespace conform
