/*
 * The image's load configuration, which tells the kernel's loader where the security cookie and
 * the Control Flow Guard tables are. It stands in for the WDK's library of this name.
 */

/* The loader refuses a driver without a cookie, and replaces this well-known first value. */
unsigned long long __security_cookie = 0x00002B992DDFA232;

/*
 * Guarded code calls through the two pointers in .00cfg. Where the kernel enforces Control Flow
 * Guard, the loader points them at its own checks; elsewhere these defaults just make the call.
 *
 * The structure is IMAGE_LOAD_CONFIG_DIRECTORY64. It is in assembly because the linker supplies
 * the counts and flags as absolute symbols, which C cannot put in a 32-bit field.
 */
__asm__(
    "   .text\n"
    "   .p2align 4\n"
    "   .globl _guard_check_icall_nop\n"
    "_guard_check_icall_nop:\n"
    "   ret\n"
    "   .p2align 4\n"
    "   .globl _guard_dispatch_icall_nop\n"
    "_guard_dispatch_icall_nop:\n"
    "   jmp *%rax\n"

    "   .section .00cfg, \"dr\"\n"
    "   .p2align 3\n"
    "   .globl __guard_check_icall_fptr\n"
    "__guard_check_icall_fptr:\n"
    "   .quad _guard_check_icall_nop\n"
    "   .globl __guard_dispatch_icall_fptr\n"
    "__guard_dispatch_icall_fptr:\n"
    "   .quad _guard_dispatch_icall_nop\n"

    "   .section .rdata, \"dr\"\n"
    "   .p2align 3\n"
    "   .globl _load_config_used\n"
    "_load_config_used:\n"
    "   .long 0x118\n"                       /* Size */
    "   .fill 0x54, 1, 0\n"
    "   .quad __security_cookie\n"           /* 0x58 */
    "   .quad 0, 0\n"                        /* SEHandlerTable and its count: x86 only */
    "   .quad __guard_check_icall_fptr\n"    /* 0x70 */
    "   .quad __guard_dispatch_icall_fptr\n"
    "   .quad __guard_fids_table\n"
    "   .quad __guard_fids_count\n"
    "   .long __guard_flags\n"               /* 0x90 */
    "   .fill 12, 1, 0\n"                    /* CodeIntegrity */
    "   .quad __guard_iat_table\n"           /* 0xa0 */
    "   .quad __guard_iat_count\n"
    "   .quad __guard_longjmp_table\n"
    "   .quad __guard_longjmp_count\n"
    "   .fill 0x48, 1, 0\n"
    "   .quad __guard_eh_cont_table\n"       /* 0x108 */
    "   .quad __guard_eh_cont_count\n"
    "   .text\n");
