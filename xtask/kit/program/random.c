/* Rust seeds its hash maps with ProcessPrng, whose DLL Wine 8 lacks, so that the program would not
 * load there. RtlGenRandom gives the same generator's bytes on Windows, and Wine has it. */

__declspec(dllimport) unsigned char SystemFunction036(void *bytes, unsigned length);

static int fill(unsigned char *bytes, unsigned long long length)
{
    while (length) {
        unsigned part = length < 0x10000 ? length : 0x10000;
        if (!SystemFunction036(bytes, part))
            return 0;
        bytes += part, length -= part;
    }
    return 1;
}

int (*const __imp_ProcessPrng)(unsigned char *, unsigned long long) = fill;
