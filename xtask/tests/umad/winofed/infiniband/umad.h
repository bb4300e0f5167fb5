/* The ABI of WinOFED 3.2's libibumad.dll on x64, for a client that is built without WinOFED.
 * The offsets are those that a compiler gives for WinOFED's own header. */

#include <stddef.h>
#include <stdint.h>

#define UMAD_CA_NAME_LEN 64

typedef struct {
    uint32_t qpn, qkey, flow_label;
    uint16_t pkey_index;
    uint8_t hop_limit, gid_index, gid[16], traffic_class, unused1;
    uint16_t lid;
    uint8_t sl, path_bits, unused2, grh_present;
} ib_mad_addr_t;

typedef struct {
    uint32_t agent_id, unused;
    ib_mad_addr_t addr;
    uint32_t status, timeout_ms, retries, length;
} ib_user_mad_t;

typedef struct {
    char ca_name[UMAD_CA_NAME_LEN];
    int portnum;
    unsigned base_lid, lmc, sm_lid, sm_sl, state, phys_state, rate;
    uint32_t capmask;
    uint64_t gid_prefix, port_guid;
    unsigned pkeys_size;
    uint16_t *pkeys;
    char link_layer[UMAD_CA_NAME_LEN];
    uint8_t transport, ext_active_speed, link_encoding;
} umad_port_t;

typedef struct {
    char ca_name[UMAD_CA_NAME_LEN];
    unsigned node_type;
    int numports;
    char fw_ver[20], ca_type[40], hw_ver[20];
    uint64_t node_guid, system_guid;
    umad_port_t *ports[10];
} umad_ca_t;

#define AT(type, field, offset) _Static_assert(offsetof(type, field) == offset, #field)
#define SIZE(type, size) _Static_assert(sizeof(type) == size, #type)
SIZE(ib_mad_addr_t, 40);
AT(ib_mad_addr_t, pkey_index, 12);
AT(ib_mad_addr_t, gid, 16);
AT(ib_mad_addr_t, lid, 34);
AT(ib_mad_addr_t, grh_present, 39);
SIZE(ib_user_mad_t, 64);
AT(ib_user_mad_t, addr, 8);
AT(ib_user_mad_t, status, 48);
AT(ib_user_mad_t, length, 60);
SIZE(umad_port_t, 208);
AT(umad_port_t, capmask, 96);
AT(umad_port_t, gid_prefix, 104);
AT(umad_port_t, pkeys, 128);
AT(umad_port_t, link_encoding, 202);
SIZE(umad_ca_t, 248);
AT(umad_ca_t, fw_ver, 72);
AT(umad_ca_t, node_guid, 152);
AT(umad_ca_t, ports, 168);

int umad_init(void), umad_done(void), umad_debug(int level);
int umad_get_cas_names(char names[][UMAD_CA_NAME_LEN], int max);
int umad_get_ca_portguids(const char *name, uint64_t *guids, int max);
int umad_get_ca(const char *name, umad_ca_t *ca), umad_release_ca(umad_ca_t *ca);
int umad_get_port(const char *name, int number, umad_port_t *port), umad_release_port(umad_port_t *port);
int umad_get_issm_path(const char *name, int number, char *path, int max);
int umad_open_port(const char *name, int number), umad_close_port(int port);
int umad_register(int port, int mgmt_class, int version, uint8_t rmpp, long *methods);
int umad_register_oui(int port, int mgmt_class, uint8_t rmpp, uint8_t *oui, long *methods);
int umad_unregister(int port, int agent);
int umad_send(int port, int agent, void *umad, int length, int timeout_ms, int retries);
int umad_recv(int port, void *umad, int *length, int timeout_ms), umad_poll(int port, int timeout_ms);
void *umad_alloc(int count, size_t size), umad_free(void *umad), *umad_get_mad(void *umad);
size_t umad_size(void);
int umad_status(void *umad);
ib_mad_addr_t *umad_get_mad_addr(void *umad);
int umad_set_addr(void *umad, int lid, int qp, int sl, int qkey);
int umad_set_addr_net(void *umad, int lid, int qp, int sl, int qkey);
int umad_set_grh(void *umad, void *addr), umad_set_grh_net(void *umad, void *addr);
int umad_set_pkey(void *umad, int index), umad_get_pkey(void *umad);
void umad_addr_dump(ib_mad_addr_t *addr), umad_dump(void *umad);

/* Not WinOFED's: Windows builds of rdma-core's programs need these. */
struct umad_device_node {
    struct umad_device_node *next;
    const char *ca_name;
};
struct umad_device_node *umad_get_ca_device_list(void);
int umad_sort_ca_device_list(struct umad_device_node **head, size_t size);
void umad_free_ca_device_list(struct umad_device_node *head);
