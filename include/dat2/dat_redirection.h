/* For providers: the type of each slot of the provider table, and macros that call through it.
 * A slot has the signature of the call that it serves. */
#ifndef _DAT_REDIRECTION_H_
#define _DAT_REDIRECTION_H_

#include "dat.h"

#include <stdarg.h>

typedef struct dat_provider DAT_PROVIDER;

/* Every object of a provider starts with a pointer to its table. The IA handle that a program holds is not
 * such an object: see dats_get_ia_handle. */
#ifndef DAT_HANDLE_TO_PROVIDER
#define DAT_HANDLE_TO_PROVIDER(handle) (*(DAT_PROVIDER**)(handle))
#endif

#define DAT_NG_FIRST(first, ...) first
#define DAT_NG_DISPATCH(slot, ...) (DAT_HANDLE_TO_PROVIDER(DAT_NG_FIRST(__VA_ARGS__, 0))->slot(__VA_ARGS__))

typedef DAT_RETURN (*DAT_IA_OPEN_FUNC)(DAT_NAME_PTR name, DAT_COUNT async_qlen, DAT_EVD_HANDLE* async_evd,
                                       DAT_IA_HANDLE* ia);
typedef __typeof__(dat_ia_openv)* DAT_IA_OPENV_FUNC;
typedef __typeof__(dat_ia_query)* DAT_IA_QUERY_FUNC;
typedef __typeof__(dat_ia_close)* DAT_IA_CLOSE_FUNC;
typedef __typeof__(dat_set_consumer_context)* DAT_SET_CONSUMER_CONTEXT_FUNC;
typedef __typeof__(dat_get_consumer_context)* DAT_GET_CONSUMER_CONTEXT_FUNC;
typedef __typeof__(dat_get_handle_type)* DAT_GET_HANDLE_TYPE_FUNC;
typedef __typeof__(dat_cno_create)* DAT_CNO_CREATE_FUNC;
typedef __typeof__(dat_cno_modify_agent)* DAT_CNO_MODIFY_AGENT_FUNC;
typedef __typeof__(dat_cno_query)* DAT_CNO_QUERY_FUNC;
typedef __typeof__(dat_cno_free)* DAT_CNO_FREE_FUNC;
typedef __typeof__(dat_cno_wait)* DAT_CNO_WAIT_FUNC;
typedef __typeof__(dat_cr_query)* DAT_CR_QUERY_FUNC;
typedef __typeof__(dat_cr_accept)* DAT_CR_ACCEPT_FUNC;
typedef __typeof__(dat_cr_reject)* DAT_CR_REJECT_FUNC;
typedef __typeof__(dat_cr_handoff)* DAT_CR_HANDOFF_FUNC;
typedef __typeof__(dat_evd_create)* DAT_EVD_CREATE_FUNC;
typedef __typeof__(dat_evd_query)* DAT_EVD_QUERY_FUNC;
typedef __typeof__(dat_evd_modify_cno)* DAT_EVD_MODIFY_CNO_FUNC;
typedef __typeof__(dat_evd_enable)* DAT_EVD_ENABLE_FUNC;
typedef __typeof__(dat_evd_disable)* DAT_EVD_DISABLE_FUNC;
typedef __typeof__(dat_evd_wait)* DAT_EVD_WAIT_FUNC;
typedef __typeof__(dat_evd_resize)* DAT_EVD_RESIZE_FUNC;
typedef __typeof__(dat_evd_post_se)* DAT_EVD_POST_SE_FUNC;
typedef __typeof__(dat_evd_dequeue)* DAT_EVD_DEQUEUE_FUNC;
typedef __typeof__(dat_evd_free)* DAT_EVD_FREE_FUNC;
typedef __typeof__(dat_ep_create)* DAT_EP_CREATE_FUNC;
typedef __typeof__(dat_ep_query)* DAT_EP_QUERY_FUNC;
typedef __typeof__(dat_ep_modify)* DAT_EP_MODIFY_FUNC;
typedef __typeof__(dat_ep_connect)* DAT_EP_CONNECT_FUNC;
typedef __typeof__(dat_ep_dup_connect)* DAT_EP_DUP_CONNECT_FUNC;
typedef __typeof__(dat_ep_disconnect)* DAT_EP_DISCONNECT_FUNC;
typedef __typeof__(dat_ep_post_send)* DAT_EP_POST_SEND_FUNC;
typedef __typeof__(dat_ep_post_recv)* DAT_EP_POST_RECV_FUNC;
typedef __typeof__(dat_ep_post_rdma_read)* DAT_EP_POST_RDMA_READ_FUNC;
typedef __typeof__(dat_ep_post_rdma_write)* DAT_EP_POST_RDMA_WRITE_FUNC;
typedef __typeof__(dat_ep_get_status)* DAT_EP_GET_STATUS_FUNC;
typedef __typeof__(dat_ep_free)* DAT_EP_FREE_FUNC;
typedef __typeof__(dat_lmr_create)* DAT_LMR_CREATE_FUNC;
typedef __typeof__(dat_lmr_query)* DAT_LMR_QUERY_FUNC;
typedef __typeof__(dat_lmr_free)* DAT_LMR_FREE_FUNC;
typedef __typeof__(dat_rmr_create)* DAT_RMR_CREATE_FUNC;
typedef __typeof__(dat_rmr_query)* DAT_RMR_QUERY_FUNC;
typedef __typeof__(dat_rmr_bind)* DAT_RMR_BIND_FUNC;
typedef __typeof__(dat_rmr_free)* DAT_RMR_FREE_FUNC;
typedef __typeof__(dat_psp_create)* DAT_PSP_CREATE_FUNC;
typedef __typeof__(dat_psp_query)* DAT_PSP_QUERY_FUNC;
typedef __typeof__(dat_psp_free)* DAT_PSP_FREE_FUNC;
typedef __typeof__(dat_rsp_create)* DAT_RSP_CREATE_FUNC;
typedef __typeof__(dat_rsp_query)* DAT_RSP_QUERY_FUNC;
typedef __typeof__(dat_rsp_free)* DAT_RSP_FREE_FUNC;
typedef __typeof__(dat_pz_create)* DAT_PZ_CREATE_FUNC;
typedef __typeof__(dat_pz_query)* DAT_PZ_QUERY_FUNC;
typedef __typeof__(dat_pz_free)* DAT_PZ_FREE_FUNC;
typedef __typeof__(dat_psp_create_any)* DAT_PSP_CREATE_ANY_FUNC;
typedef __typeof__(dat_ep_reset)* DAT_EP_RESET_FUNC;
typedef __typeof__(dat_evd_set_unwaitable)* DAT_EVD_SET_UNWAITABLE_FUNC;
typedef __typeof__(dat_evd_clear_unwaitable)* DAT_EVD_CLEAR_UNWAITABLE_FUNC;
typedef __typeof__(dat_lmr_sync_rdma_read)* DAT_LMR_SYNC_RDMA_READ_FUNC;
typedef __typeof__(dat_lmr_sync_rdma_write)* DAT_LMR_SYNC_RDMA_WRITE_FUNC;
typedef __typeof__(dat_ep_create_with_srq)* DAT_EP_CREATE_WITH_SRQ_FUNC;
typedef __typeof__(dat_ep_recv_query)* DAT_EP_RECV_QUERY_FUNC;
typedef __typeof__(dat_ep_set_watermark)* DAT_EP_SET_WATERMARK_FUNC;
typedef __typeof__(dat_srq_create)* DAT_SRQ_CREATE_FUNC;
typedef __typeof__(dat_srq_free)* DAT_SRQ_FREE_FUNC;
typedef __typeof__(dat_srq_post_recv)* DAT_SRQ_POST_RECV_FUNC;
typedef __typeof__(dat_srq_query)* DAT_SRQ_QUERY_FUNC;
typedef __typeof__(dat_srq_resize)* DAT_SRQ_RESIZE_FUNC;
typedef __typeof__(dat_srq_set_lw)* DAT_SRQ_SET_LW_FUNC;

#define DAT_IA_QUERY(...) DAT_NG_DISPATCH(ia_query_func, __VA_ARGS__)
#define DAT_SET_CONSUMER_CONTEXT(...) DAT_NG_DISPATCH(set_consumer_context_func, __VA_ARGS__)
#define DAT_GET_CONSUMER_CONTEXT(...) DAT_NG_DISPATCH(get_consumer_context_func, __VA_ARGS__)
#define DAT_GET_HANDLE_TYPE(...) DAT_NG_DISPATCH(get_handle_type_func, __VA_ARGS__)
#define DAT_CNO_CREATE(...) DAT_NG_DISPATCH(cno_create_func, __VA_ARGS__)
#define DAT_CNO_MODIFY_AGENT(...) DAT_NG_DISPATCH(cno_modify_agent_func, __VA_ARGS__)
#define DAT_CNO_QUERY(...) DAT_NG_DISPATCH(cno_query_func, __VA_ARGS__)
#define DAT_CNO_FREE(...) DAT_NG_DISPATCH(cno_free_func, __VA_ARGS__)
#define DAT_CNO_WAIT(...) DAT_NG_DISPATCH(cno_wait_func, __VA_ARGS__)
#define DAT_CR_QUERY(...) DAT_NG_DISPATCH(cr_query_func, __VA_ARGS__)
#define DAT_CR_ACCEPT(...) DAT_NG_DISPATCH(cr_accept_func, __VA_ARGS__)
#define DAT_CR_REJECT(...) DAT_NG_DISPATCH(cr_reject_func, __VA_ARGS__)
#define DAT_CR_HANDOFF(...) DAT_NG_DISPATCH(cr_handoff_func, __VA_ARGS__)
#define DAT_EVD_CREATE(...) DAT_NG_DISPATCH(evd_create_func, __VA_ARGS__)
#define DAT_EVD_QUERY(...) DAT_NG_DISPATCH(evd_query_func, __VA_ARGS__)
#define DAT_EVD_MODIFY_CNO(...) DAT_NG_DISPATCH(evd_modify_cno_func, __VA_ARGS__)
#define DAT_EVD_ENABLE(...) DAT_NG_DISPATCH(evd_enable_func, __VA_ARGS__)
#define DAT_EVD_DISABLE(...) DAT_NG_DISPATCH(evd_disable_func, __VA_ARGS__)
#define DAT_EVD_WAIT(...) DAT_NG_DISPATCH(evd_wait_func, __VA_ARGS__)
#define DAT_EVD_RESIZE(...) DAT_NG_DISPATCH(evd_resize_func, __VA_ARGS__)
#define DAT_EVD_POST_SE(...) DAT_NG_DISPATCH(evd_post_se_func, __VA_ARGS__)
#define DAT_EVD_DEQUEUE(...) DAT_NG_DISPATCH(evd_dequeue_func, __VA_ARGS__)
#define DAT_EVD_FREE(...) DAT_NG_DISPATCH(evd_free_func, __VA_ARGS__)
#define DAT_EP_CREATE(...) DAT_NG_DISPATCH(ep_create_func, __VA_ARGS__)
#define DAT_EP_QUERY(...) DAT_NG_DISPATCH(ep_query_func, __VA_ARGS__)
#define DAT_EP_MODIFY(...) DAT_NG_DISPATCH(ep_modify_func, __VA_ARGS__)
#define DAT_EP_CONNECT(...) DAT_NG_DISPATCH(ep_connect_func, __VA_ARGS__)
#define DAT_EP_DUP_CONNECT(...) DAT_NG_DISPATCH(ep_dup_connect_func, __VA_ARGS__)
#define DAT_EP_DISCONNECT(...) DAT_NG_DISPATCH(ep_disconnect_func, __VA_ARGS__)
#define DAT_EP_POST_SEND(...) DAT_NG_DISPATCH(ep_post_send_func, __VA_ARGS__)
#define DAT_EP_POST_RECV(...) DAT_NG_DISPATCH(ep_post_recv_func, __VA_ARGS__)
#define DAT_EP_POST_RDMA_READ(...) DAT_NG_DISPATCH(ep_post_rdma_read_func, __VA_ARGS__)
#define DAT_EP_POST_RDMA_WRITE(...) DAT_NG_DISPATCH(ep_post_rdma_write_func, __VA_ARGS__)
#define DAT_EP_GET_STATUS(...) DAT_NG_DISPATCH(ep_get_status_func, __VA_ARGS__)
#define DAT_EP_FREE(...) DAT_NG_DISPATCH(ep_free_func, __VA_ARGS__)
#define DAT_LMR_CREATE(...) DAT_NG_DISPATCH(lmr_create_func, __VA_ARGS__)
#define DAT_LMR_QUERY(...) DAT_NG_DISPATCH(lmr_query_func, __VA_ARGS__)
#define DAT_LMR_FREE(...) DAT_NG_DISPATCH(lmr_free_func, __VA_ARGS__)
#define DAT_RMR_CREATE(...) DAT_NG_DISPATCH(rmr_create_func, __VA_ARGS__)
#define DAT_RMR_QUERY(...) DAT_NG_DISPATCH(rmr_query_func, __VA_ARGS__)
#define DAT_RMR_BIND(...) DAT_NG_DISPATCH(rmr_bind_func, __VA_ARGS__)
#define DAT_RMR_FREE(...) DAT_NG_DISPATCH(rmr_free_func, __VA_ARGS__)
#define DAT_PSP_CREATE(...) DAT_NG_DISPATCH(psp_create_func, __VA_ARGS__)
#define DAT_PSP_QUERY(...) DAT_NG_DISPATCH(psp_query_func, __VA_ARGS__)
#define DAT_PSP_FREE(...) DAT_NG_DISPATCH(psp_free_func, __VA_ARGS__)
#define DAT_RSP_CREATE(...) DAT_NG_DISPATCH(rsp_create_func, __VA_ARGS__)
#define DAT_RSP_QUERY(...) DAT_NG_DISPATCH(rsp_query_func, __VA_ARGS__)
#define DAT_RSP_FREE(...) DAT_NG_DISPATCH(rsp_free_func, __VA_ARGS__)
#define DAT_PZ_CREATE(...) DAT_NG_DISPATCH(pz_create_func, __VA_ARGS__)
#define DAT_PZ_QUERY(...) DAT_NG_DISPATCH(pz_query_func, __VA_ARGS__)
#define DAT_PZ_FREE(...) DAT_NG_DISPATCH(pz_free_func, __VA_ARGS__)
#define DAT_PSP_CREATE_ANY(...) DAT_NG_DISPATCH(psp_create_any_func, __VA_ARGS__)
#define DAT_EP_RESET(...) DAT_NG_DISPATCH(ep_reset_func, __VA_ARGS__)
#define DAT_EVD_SET_UNWAITABLE(...) DAT_NG_DISPATCH(evd_set_unwaitable_func, __VA_ARGS__)
#define DAT_EVD_CLEAR_UNWAITABLE(...) DAT_NG_DISPATCH(evd_clear_unwaitable_func, __VA_ARGS__)
#define DAT_LMR_SYNC_RDMA_READ(...) DAT_NG_DISPATCH(lmr_sync_rdma_read_func, __VA_ARGS__)
#define DAT_LMR_SYNC_RDMA_WRITE(...) DAT_NG_DISPATCH(lmr_sync_rdma_write_func, __VA_ARGS__)
#define DAT_EP_CREATE_WITH_SRQ(...) DAT_NG_DISPATCH(ep_create_with_srq_func, __VA_ARGS__)
#define DAT_EP_RECV_QUERY(...) DAT_NG_DISPATCH(ep_recv_query_func, __VA_ARGS__)
#define DAT_EP_SET_WATERMARK(...) DAT_NG_DISPATCH(ep_set_watermark_func, __VA_ARGS__)
#define DAT_SRQ_CREATE(...) DAT_NG_DISPATCH(srq_create_func, __VA_ARGS__)
#define DAT_SRQ_FREE(...) DAT_NG_DISPATCH(srq_free_func, __VA_ARGS__)
#define DAT_SRQ_POST_RECV(...) DAT_NG_DISPATCH(srq_post_recv_func, __VA_ARGS__)
#define DAT_SRQ_QUERY(...) DAT_NG_DISPATCH(srq_query_func, __VA_ARGS__)
#define DAT_SRQ_RESIZE(...) DAT_NG_DISPATCH(srq_resize_func, __VA_ARGS__)
#define DAT_SRQ_SET_LW(...) DAT_NG_DISPATCH(srq_set_lw_func, __VA_ARGS__)

#if DAT_VERSION_MAJOR >= 2
typedef __typeof__(dat_csp_create)* DAT_CSP_CREATE_FUNC;
typedef __typeof__(dat_csp_query)* DAT_CSP_QUERY_FUNC;
typedef __typeof__(dat_csp_free)* DAT_CSP_FREE_FUNC;
typedef __typeof__(dat_ep_common_connect)* DAT_EP_COMMON_CONNECT_FUNC;
typedef __typeof__(dat_rmr_create_for_ep)* DAT_RMR_CREATE_FOR_EP_FUNC;
typedef __typeof__(dat_ep_post_send_with_invalidate)* DAT_EP_POST_SEND_WITH_INVALIDATE_FUNC;
typedef __typeof__(dat_ep_post_rdma_read_to_rmr)* DAT_EP_POST_RDMA_READ_TO_RMR_FUNC;
typedef __typeof__(dat_cno_fd_create)* DAT_CNO_FD_CREATE_FUNC;
typedef __typeof__(dat_cno_trigger)* DAT_CNO_TRIGGER_FUNC;
typedef DAT_RETURN (*DAT_IA_HA_RELATED_FUNC)(DAT_IA_HANDLE ia, DAT_NAME_PTR other, DAT_BOOLEAN* related);
typedef DAT_RETURN (*DAT_HANDLE_EXTENDEDOP_FUNC)(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);

#define DAT_CSP_CREATE(...) DAT_NG_DISPATCH(csp_create_func, __VA_ARGS__)
#define DAT_CSP_QUERY(...) DAT_NG_DISPATCH(csp_query_func, __VA_ARGS__)
#define DAT_CSP_FREE(...) DAT_NG_DISPATCH(csp_free_func, __VA_ARGS__)
#define DAT_EP_COMMON_CONNECT(...) DAT_NG_DISPATCH(ep_common_connect_func, __VA_ARGS__)
#define DAT_RMR_CREATE_FOR_EP(...) DAT_NG_DISPATCH(rmr_create_for_ep_func, __VA_ARGS__)
#define DAT_EP_POST_SEND_WITH_INVALIDATE(...) DAT_NG_DISPATCH(ep_post_send_with_invalidate_func, __VA_ARGS__)
#define DAT_EP_POST_RDMA_READ_TO_RMR(...) DAT_NG_DISPATCH(ep_post_rdma_read_to_rmr_func, __VA_ARGS__)
#define DAT_CNO_FD_CREATE(...) DAT_NG_DISPATCH(cno_fd_create_func, __VA_ARGS__)
#define DAT_CNO_TRIGGER(...) DAT_NG_DISPATCH(cno_trigger_func, __VA_ARGS__)
#define DAT_IA_HA_RELATED(...) DAT_NG_DISPATCH(ia_ha_related_func, __VA_ARGS__)
#define DAT_HANDLE_EXTENDEDOP(...) DAT_NG_DISPATCH(handle_extendedop_func, __VA_ARGS__)
#endif

#endif
