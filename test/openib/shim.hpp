// A library that stands between the provider and Soft-RoCE. It records the control verbs, fails them on
// request, and makes the device look like other hardware.
//
// A test links it before libibverbs and calls these functions. Any other program can preload it and list
// traits in VERBS_SHIM, such as VERBS_SHIM=no-resize,dmabuf.
#pragma once

#include <infiniband/verbs.h>
#include <string>
#include <vector>

namespace shim {

/// Forgets the record and all faults. Devices opened from now on have these traits, with commas between:
///   no-resize, no-windows, no-srq, no-srq-resize, no-atomics   the device lacks that
///   no-wr-calls    its driver lacks ibv_wr_*
///   small-inline   it refuses to inline more than 16 bytes
///   small-cq       its completion queues hold at most 255 entries
///   dmabuf         it takes a memfd for a dma-buf
///   peer-memory    it registers pages that the CPU cannot access
void reset(const std::string& traits = "");

/// The names of the verbs called since the last look.
std::vector<std::string> take_calls();

/// Makes each call of one verb fail from now on; zero makes it work again.
void fail(const std::string& verb, int error);
/// Makes the n-th call from now fail with ENOMEM, counting from 1 all that do not release something.
void fail_call(int n);
/// The verb that this has hit, or "".
std::string failed_call();

/// Reports an event for the whole device, or for the newest completion queue, queue pair or shared queue.
void raise(ibv_event_type type);

/// How many objects have been created and not released.
int live_objects();
/// How many completion queues there are, and the length of the newest.
int live_cqs();
int newest_cq_length();
/// What the driver says of the newest queue pair.
ibv_qp_attr newest_qp_attributes();
/// How many requests have been posted inline.
int inline_posts();

/// Called before (true) and after (false) the driver posts a request.
void watch_posts(void (*observer)(bool entering));

} // namespace shim
