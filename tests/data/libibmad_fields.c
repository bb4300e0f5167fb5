/* Reads attributes of 256 bytes from standard input. For each, prints one line with every field
 * that libibmad knows, as NAME=VALUE32=VALUE64; which of the two is right depends on its width. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *mad_field_name(int field);
uint32_t mad_get_field(void *buffer, int offset, int field);
uint64_t mad_get_field64(void *buffer, int offset, int field);

int main(void)
{
    uint8_t attribute[1024] = {0};
    while (fread(attribute, 256, 1, stdin) == 1) {
        /* The library does not tell how many fields it has; this one comes after all we need. */
        for (int field = 1; strcmp(mad_field_name(field), "HDRFECModeSupported") != 0; field++)
            printf("%s=%" PRIu32 "=%" PRIu64 " ", mad_field_name(field),
                   mad_get_field(attribute, 0, field), mad_get_field64(attribute, 0, field));
        putchar('\n');
    }
    return 0;
}
