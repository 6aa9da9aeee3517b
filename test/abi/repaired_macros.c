/* The macros that are broken in OFED's headers, and so cannot be compared with them. */
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

static const char* argument_types; /* of the next call: i for int, q for anything of 64 bits */
static DAT_UINT64 seen[12];        /* its handle, its operation, then those arguments */

DAT_RETURN dat_extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, ...) {
    va_list arguments;
    va_start(arguments, op);
    seen[0] = (uintptr_t)handle;
    seen[1] = op;
    for (int i = 0; argument_types[i] != '\0'; ++i)
        seen[2 + i] = argument_types[i] == 'i' ? va_arg(arguments, unsigned) : va_arg(arguments, DAT_UINT64);
    va_end(arguments);
    return DAT_SUCCESS;
}

/* Each use below passes 1 as the handle, then 2, 3 and so on. */
#define EXPECT(op, types, call)                                                                              \
    do {                                                                                                     \
        argument_types = (types);                                                                            \
        CHECK((call) == DAT_SUCCESS && seen[0] == 1 && seen[1] == (op));                                     \
        for (unsigned i = 0; argument_types[i] != '\0'; ++i)                                                 \
            CHECK(seen[2 + i] == 2 + i);                                                                     \
    } while (0)

static DAT_CONTEXT context(DAT_UINT64 value) {
    return (DAT_CONTEXT){.as_64 = value};
}

static DAT_RETURN related(DAT_IA_HANDLE ia, DAT_NAME_PTR other, DAT_BOOLEAN* answer) {
    *answer = ia != NULL && other[0] == 'b' ? DAT_TRUE : DAT_FALSE;
    return DAT_SUCCESS;
}

int main(void) {
    CHECK(DAT_IA_FIELD_IA_MAX_DTO_PER_OP == 0x100);

    DAT_PROVIDER table = {.ia_ha_related_func = related};
    DAT_PROVIDER* ia = &table;
    DAT_BOOLEAN answer = DAT_FALSE;
    CHECK(DAT_IA_HA_RELATED(&ia, "b", &answer) == DAT_SUCCESS && answer == DAT_TRUE);

    EXPECT(DAT_IB_START_COUNTERS_OP, "i", dat_ib_start_counter(1, DCNT_IA_DIAG));
    EXPECT(DAT_IB_STOP_COUNTERS_OP, "i", dat_ib_stop_counter(1, DCNT_IA_DIAG));
    EXPECT(DAT_IB_COLLECTIVE_SET_CLOCK_OP, "qq", dat_ib_collective_set_clock(1, 2, context(3)));
    EXPECT(DAT_IB_COLLECTIVE_READ_CLOCK_OP, "q", dat_ib_collective_read_clock(1, 2));
    EXPECT(DAT_IB_COLLECTIVE_GATHERV_OP, "qiqqqiqi",
           dat_ib_collective_gatherv(1, 2, 3, 4, 5, 6, 7, context(8), 9));
    EXPECT(DAT_IB_COLLECTIVE_ALLTOALLV_OP, "qqqqqqqi",
           dat_ib_collective_alltoallv(1, 2, 3, 4, 5, 6, 7, context(8), 9));
    return 0;
}
