// What the mock provider exports as `mock_counts`.
#pragma once

#include <atomic>

struct MockCounts {
    std::atomic<int> inits;
    std::atomic<int> finis;
    std::atomic<int> open;
};
