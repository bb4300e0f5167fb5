/* Calls every export of libibumad, and checks the results that each system's programs rely on.
 * On Linux it is compiled with rdma-core's header, and for Windows with winofed/.
 *
 *   client NODES     with two adapters, of which the first is on a managed fabric of that many nodes
 *   client outage    prints "waiting", then "lost" for each lost send, until a file named "back" exists
 *   client removal   prints "waiting", and expects the first adapter to be removed
 */

#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/umad.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef _WIN32
enum { FIRST_AGENT = 1, TIMED_OUT = 138, WAITED = 140, EMPTY = 140, RETURNED = 256, BIAS = 0 };
#define NAME(number) "ibv_device" #number
#define LINK_LAYER "IB"
#define RECEIVED_LABEL(label) (label)
#else
#include <infiniband/umad_str.h>
#include <pthread.h>
enum { FIRST_AGENT = 0, TIMED_OUT = 110, WAITED = 110, EMPTY = 11, RETURNED = 24, BIAS = 64 };
#define NAME(number) "mlx4_" #number
#define LINK_LAYER "InfiniBand"
#define RECEIVED_LABEL(label) __builtin_bswap32(label)
#endif

enum { MAD = 256, GET = 0x01, GET_TABLE = 0x12, RESPONSE = 0x80, NODE_INFO = 0x11 };
enum { LID_ROUTED = 0x01, SA = 0x03, VENDOR = 0x33, DIRECTED = 0x81 };
enum { SMP_DATA = 64, SA_DATA = 56, VENDOR_DATA = 40, RMPP_FLAGS = 26, DR_LIDS = 32 };
/* Milliseconds: only a fault takes this long. */
enum { LONG = 120000 };
#define QKEY 0x80010000

static uint8_t oui[3] = {0x02, 0x12, 0x34};
static long get_method[16 / sizeof(long)] = {1 << GET};
static umad_port_t self;

#define EQUAL(actual, expected) equal(actual, expected, #actual, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define FAILS(call, result, cause) (errno = 0, EQUAL(call, result), EQUAL(errno, cause))

static void equal(long long actual, long long expected, const char *text, int line)
{
    if (actual != expected) {
        fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, text, actual, expected);
        exit(1);
    }
}

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

static uint8_t *bytes(void *umad)
{
    return umad_get_mad(umad);
}

static void *request(int length, int mgmt_class, int method, int attribute, uint8_t tid)
{
    void *umad = umad_alloc(1, umad_size() + length);
    uint8_t *mad = bytes(umad);
    mad[0] = 1, mad[1] = mgmt_class, mad[2] = mgmt_class == SA ? 2 : 1, mad[3] = method;
    mad[15] = tid, mad[17] = attribute;
    if (mgmt_class == VENDOR)
        memcpy(mad + 37, oui, 3);
    return umad;
}

static void describes_the_adapters(void)
{
    char names[3][UMAD_CA_NAME_LEN] = {"", "untouched"}, path[64];
    EQUAL(umad_get_cas_names(names, 1), 1);
    CHECK(!strcmp(names[1], "untouched"));
    EQUAL(umad_get_cas_names(names, 3), 2);
    CHECK(!strcmp(names[0], NAME(0)) && !strcmp(names[1], NAME(1)));

    struct umad_device_node *first = umad_get_ca_device_list(), *head = first->next;
    head->next = first, first->next = NULL;
    EQUAL(umad_sort_ca_device_list(&head, 3), EINVAL);
    EQUAL(umad_sort_ca_device_list(&head, 0), 0);
    CHECK(!strcmp(head->ca_name, NAME(0)) && !strcmp(head->next->ca_name, NAME(1)) && !head->next->next);
    umad_free_ca_device_list(head);

    umad_ca_t ca;
    EQUAL(umad_get_ca(NAME(0), &ca), 0);
    printf("%s %s type %u, %d ports, firmware %s, GUID 0x%016llx\n", ca.ca_name, ca.ca_type, ca.node_type,
           ca.numports, ca.fw_ver, (unsigned long long)__builtin_bswap64(ca.node_guid));
    CHECK(!ca.ports[0] && !ca.ports[3]);
    EQUAL(ca.ports[2]->portnum, 2);
    EQUAL(ca.ports[2]->state, 1);

    EQUAL(umad_get_port(NULL, 0, &self), 0);
    CHECK(!strcmp(self.ca_name, NAME(0)) && !strcmp(self.link_layer, LINK_LAYER));
    EQUAL(self.portnum, 1);
    EQUAL(self.state, 4);
    EQUAL(self.phys_state, 5);
    EQUAL(self.rate, 40);
    EQUAL(self.pkeys_size, 128);
    EQUAL(self.pkeys[0], 0xffff);
    EQUAL(__builtin_bswap64(self.gid_prefix), 0xfe80ull << 48);

    __typeof__(self.port_guid) guids[3];
    EQUAL(umad_get_ca_portguids(NAME(0), guids, 2), -ENOMEM);
    EQUAL(umad_get_ca_portguids(NAME(0), guids, 3), 3);
    CHECK(guids[0] == 0 && guids[1] == self.port_guid && guids[2] == ca.ports[2]->port_guid);
    EQUAL(umad_release_ca(&ca), 0);

    EQUAL(umad_get_issm_path(NAME(0), 1, path, sizeof path), 0);
    CHECK(fopen(path, "r"));
    FAILS(umad_get_ca(NAME(7), &ca), -ENODEV, ENODEV);
    FAILS(umad_open_port(NAME(0), 3), -ENODEV, ENODEV);
    FAILS(umad_open_port(NAME(0), 257), -ENODEV, ENODEV);
}

static int is_sm(void)
{
    umad_port_t port;
    EQUAL(umad_get_port(NAME(0), 1, &port), 0);
    EQUAL(umad_release_port(&port), 0);
    return __builtin_bswap32(port.capmask) >> 1 & 1;
}

static void a_port_has_one_manager(int port)
{
    int rival = umad_open_port(NAME(0), 1), manager = umad_register(port, DIRECTED, 1, 0, get_method);
    CHECK(rival >= 0 && manager >= 0 && is_sm());
    EQUAL(umad_register(rival, DIRECTED, 1, 0, get_method), -1);
    EQUAL(umad_unregister(port, manager), 0);
    CHECK(!is_sm());
    EQUAL(umad_register(rival, DIRECTED, 1, 0, get_method), FIRST_AGENT);
    CHECK(is_sm());
    EQUAL(umad_close_port(rival), 0);
    CHECK(!is_sm());
    CHECK(umad_close_port(rival) < 0);
}

static void an_smp_is_answered(int port, int agent)
{
    /* libibnetdisc claims a header's worth more than its buffer holds. */
    void *umad = request(MAD + 64, LID_ROUTED, GET, NODE_INFO, 1);
    int length = MAD + 64;
    memset(bytes(umad) + MAD, 0xee, 64);
    umad_set_addr(umad, self.base_lid, 0, 0, 0);
    EQUAL(umad_send(port, agent, umad, MAD, LONG, 0), 0);
    EQUAL(umad_poll(port, LONG), 0);
    EQUAL(umad_recv(port, umad, &length, 0), agent);
    EQUAL(length, MAD);
    EQUAL(((ib_user_mad_t *)umad)->length, MAD + BIAS);
    EQUAL(umad_status(umad), 0);
    EQUAL(bytes(umad)[3], GET | RESPONSE);
    CHECK(!memcmp(bytes(umad) + SMP_DATA + 20, &self.port_guid, 8));
    CHECK(bytes(umad)[MAD] == 0xee && bytes(umad)[MAD + 63] == 0xee);

    FAILS(umad_recv(port, umad, &length, 0), -EMPTY, EMPTY);
    FAILS(umad_recv(port, umad, &length, 10), -WAITED, WAITED);
    EQUAL(umad_poll(port, 10), -TIMED_OUT);
    FAILS(umad_send(port, agent + 9, umad, MAD, 0, 0), -EIO, EINVAL);
    FAILS(umad_send(port, agent, umad, 8, 0, 0), -EIO, EINVAL);
    FAILS(umad_send(port, agent, umad, -1, 0, 0), -EIO, EINVAL);
    umad_free(umad);
}

/* libibmad tries again only if it gets its send back from a wait that is as long as the send's. */
static void an_unanswered_send_comes_back(int port, int agent)
{
    for (int timeout = 1; timeout < 130; timeout += 16) {
        void *umad = request(MAD, LID_ROUTED, GET, NODE_INFO, timeout);
        int length = MAD;
        umad_set_addr(umad, 0xbeef, 0, 0, 0);
        EQUAL(umad_send(port, agent, umad, MAD, timeout, 0), 0);
        memset(umad, 0, umad_size() + MAD);
        EQUAL(umad_recv(port, umad, &length, timeout), agent);
        EQUAL(umad_status(umad), TIMED_OUT);
        EQUAL(length, RETURNED);
        EQUAL(bytes(umad)[15], timeout);
        EQUAL(__builtin_bswap16(umad_get_mad_addr(umad)->lid), 0xbeef);
        umad_free(umad);
    }
}

/* As saquery does it: the buffer grows only if errno says so. */
static void *receive_table(int port, int agent, int *length)
{
    void *umad = umad_alloc(1, umad_size() + MAD);
    *length = MAD;
    FAILS(umad_recv(port, umad, length, LONG), -ENOSPC, ENOSPC);
    umad = realloc(umad, umad_size() + *length);
    EQUAL(umad_recv(port, umad, length, 0), agent);
    EQUAL(umad_status(umad), 0);
    return umad;
}

static void the_administrator_lists_every_node(int port, int nodes)
{
    int agent = umad_register(port, SA, 2, 1, NULL), length;
    void *umad = request(MAD, SA, GET_TABLE, NODE_INFO, 2);
    umad_set_addr_net(umad, __builtin_bswap16(self.sm_lid), __builtin_bswap32(1), 0, __builtin_bswap32(QKEY));
    EQUAL(umad_send(port, agent, umad, MAD, LONG, 0), 0);
    umad_free(umad);
    umad = receive_table(port, agent, &length);
    EQUAL(length, SA_DATA + nodes * 112);
    EQUAL(__builtin_bswap16(umad_get_mad_addr(umad)->lid), self.sm_lid);
    int found = 0;
    for (int node = 0; node < nodes; node++)
        found += !memcmp(bytes(umad) + SA_DATA + node * 112 + 24, &self.port_guid, 8);
    EQUAL(found, 1);
    umad_free(umad);
}

/* One handle asks another on the same port, with a GRH, and is answered by RMPP. */
static void a_large_table_crosses_the_card(int port)
{
    enum { TABLE = VENDOR_DATA + 1000000 };
    int server = umad_open_port(NULL, 0), length = MAD;
    int serving = umad_register_oui(server, VENDOR, 1, oui, get_method);
    int asking = umad_register_oui(port, VENDOR, 1, oui, NULL);
    CHECK(serving >= 0 && asking >= 0);
    CHECK(umad_register_oui(port, SA, 1, oui, NULL) < 0);

    void *umad = request(MAD, VENDOR, GET, 0x77, 3);
    ib_mad_addr_t route = {.hop_limit = 9, .traffic_class = 0x2c, .flow_label = 0xabcde};
    memcpy(route.gid, &self.gid_prefix, 8);
    memcpy(route.gid + 8, &self.port_guid, 8);
    umad_set_addr(umad, self.base_lid, 1, 5, QKEY);
    umad_set_grh(umad, &route);
    umad_set_pkey(umad, 7);
    EQUAL(umad_get_pkey(umad), 7);
    umad_set_pkey(umad, 0);
#ifdef _WIN32
    umad_set_grh_net(umad, umad_get_mad_addr(umad));
#endif
    umad_dump(umad);
    EQUAL(umad_send(port, asking, umad, MAD, LONG, 0), 0);
    umad_free(umad);

    umad = umad_alloc(1, umad_size() + TABLE);
    EQUAL(umad_recv(server, umad, &length, -1), serving);
    ib_mad_addr_t *from = umad_get_mad_addr(umad);
    umad_addr_dump(from);
    CHECK(from->grh_present && !memcmp(from->gid, route.gid, 16));
    EQUAL(RECEIVED_LABEL(from->flow_label), 0xabcde);
    EQUAL(from->traffic_class, 0x2c);
    EQUAL(from->sl, 5);
    EQUAL(__builtin_bswap32(from->qpn), 1);

    bytes(umad)[3] |= RESPONSE, bytes(umad)[RMPP_FLAGS] = 1;
    for (int i = VENDOR_DATA; i < TABLE; i++)
        bytes(umad)[i] = i % 251;
    EQUAL(umad_send(server, serving, umad, TABLE, 0, 3), 0);
    void *table = receive_table(port, asking, &length);
    EQUAL(length, TABLE);
    EQUAL(RECEIVED_LABEL(umad_get_mad_addr(table)->flow_label), 0xabcde);
    CHECK(!memcmp(bytes(table) + VENDOR_DATA, bytes(umad) + VENDOR_DATA, TABLE - VENDOR_DATA));
    umad_free(table);
    umad_free(umad);
    EQUAL(umad_close_port(server), 0);
}

#ifndef _WIN32
static void *receive_for_ever(void *port)
{
    uint8_t umad[64 + MAD];
    int length = MAD;
    umad_recv(*(int *)port, umad, &length, -1);
    return NULL;
}

static void only_on_linux(int port)
{
    /* This is how OpenSM stops its receiver. */
    pthread_t receiver;
    void *result;
    EQUAL(pthread_create(&receiver, NULL, receive_for_ever, &port), 0);
    EQUAL(umad_poll(port, 50), -TIMED_OUT);
    EQUAL(pthread_cancel(receiver), 0);
    EQUAL(pthread_join(receiver, &result), 0);
    CHECK(result == PTHREAD_CANCELED);

    struct umad_reg_attr attr = {.mgmt_class = VENDOR, .mgmt_class_version = 2, .oui = 0x021234,
                                 .method_mask = {1 << GET}, .flags = 0x80};
    uint32_t agent;
    EQUAL(umad_register2(port, &attr, &agent), EINVAL);
    EQUAL(attr.flags, UMAD_USER_RMPP);
    EQUAL(umad_register2(port, &attr, &agent), 0);
    CHECK(umad_register2(port, &attr, &agent) > 0);
    EQUAL(umad_unregister(port, agent), 0);

    CHECK(umad_get_fd(port) < 0);

#ifdef HAS_PAIRS
    struct umad_ca_pair pairs[3];
    EQUAL(umad_get_smi_gsi_pairs(pairs, 3), 2);
    EQUAL(umad_get_smi_gsi_pair_by_ca_name(NULL, 0, pairs, 1), 0);
    CHECK(!strcmp(pairs[0].smi_name, NAME(0)) && !strcmp(pairs[1].gsi_name, NAME(1)));
    EQUAL(pairs[0].gsi_preferred_port, 1);
    EQUAL(umad_close_port(umad_open_smi_port(NULL, 0)), 0);
#endif

    CHECK(!strcmp(umad_class_str(SA), "SubnAdm") && !strcmp(umad_class_str(0x7f), "<unknown>"));
    CHECK(!strcmp(umad_method_str(SA, GET_TABLE), "GetTable"));
    CHECK(!strcmp(umad_attribute_str(SA, __builtin_bswap16(NODE_INFO)), "NodeRecord"));
    CHECK(strcasestr(umad_common_mad_status_str(__builtin_bswap16(0x0301)), "busy"));
    CHECK(strcasestr(umad_sa_mad_status_str(__builtin_bswap16(0x0301)), "records"));
}
#endif

/* Asks the port itself, by a directed route of no hops. */
static int is_answered(int port, int agent, int timeout)
{
    static uint8_t tid;
    void *umad = request(MAD, DIRECTED, GET, NODE_INFO, ++tid);
    int length = MAD;
    memset(bytes(umad) + DR_LIDS, 0xff, 4);
    umad_set_addr(umad, 0xffff, 0, 0, 0);
    EQUAL(umad_send(port, agent, umad, MAD, timeout, 0), 0);
    EQUAL(umad_recv(port, umad, &length, -1), agent);
    EQUAL(bytes(umad)[15], tid);
    int status = umad_status(umad);
    CHECK(status == 0 || status == TIMED_OUT);
    umad_free(umad);
    return !status;
}

/* No call fails while the adapter sleeps or restarts, and a manager stays one. */
static void outlasts_an_outage(int port)
{
    int agent = umad_register(port, DIRECTED, 1, 0, get_method);
    CHECK(is_answered(port, agent, LONG));
    say("waiting");
    while (!fopen("back", "r")) {
        EQUAL(umad_poll(port, 20), -TIMED_OUT);
        if (!is_answered(port, agent, 100))
            say("lost");
    }
    CHECK(is_answered(port, agent, LONG) && is_sm());
}

/* OpenSM receives again at once after a failure, so the failures must not come at once. */
static void outlives_the_adapter(int port)
{
    void *umad = request(MAD, LID_ROUTED, GET, NODE_INFO, 4);
    int agent = umad_register(port, LID_ROUTED, 1, 0, NULL), length = MAD;
    say("waiting");
    time_t start = time(NULL);
    for (int i = 0; i < 3; i++)
        FAILS(umad_recv(port, umad, &length, -1), -EIO, EIO);
    CHECK(time(NULL) - start >= 2);
    EQUAL(length, MAD);
    EQUAL(umad_send(port, agent, umad, MAD, 100, 0), -EIO);
}

int main(int count, char **arguments)
{
    EQUAL(count, 2);
    EQUAL(umad_init(), 0);
    EQUAL(umad_debug(-1), 0);
    EQUAL(umad_size(), sizeof(ib_user_mad_t));
    int port = umad_open_port(NULL, 0);
    CHECK(port >= 0);
    if (!strcmp(arguments[1], "removal")) {
        outlives_the_adapter(port);
    } else if (!strcmp(arguments[1], "outage")) {
        outlasts_an_outage(port);
    } else {
        int agent = umad_register(port, LID_ROUTED, 1, 0, NULL);
        EQUAL(agent, FIRST_AGENT);
        describes_the_adapters();
        an_smp_is_answered(port, agent);
        an_unanswered_send_comes_back(port, agent);
        the_administrator_lists_every_node(port, atoi(arguments[1]));
        a_large_table_crosses_the_card(port);
#ifndef _WIN32
        only_on_linux(port);
#endif
        a_port_has_one_manager(port);
    }
    EQUAL(umad_close_port(port), 0);
    return umad_done();
}
