/* What a Rust program for the MSVC target expects of the C runtime, and mingw-w64's lacks. */

int _fltused;

/* Panics are thrown as C++ exceptions, whose descriptors point here. Nothing calls through it. */
const void *const type_info_vtable __asm__("??_7type_info@@6B@") = 0;

/* Touches each page of a new frame of RAX bytes, so that the stack grows one guard page at a time. */
__asm__(
    "   .text\n"
    "   .globl __chkstk, ___chkstk_ms\n"
    "__chkstk:\n"
    "___chkstk_ms:\n"
    "   push %r10\n"
    "   push %r11\n"
    "   lea 24(%rsp), %r10\n" /* the caller's stack pointer */
    "   mov %r10, %r11\n"
    "   sub %rax, %r11\n"     /* where it will be */
    "1: sub $4096, %r10\n"
    "   cmp %r11, %r10\n"
    "   cmovb %r11, %r10\n"
    "   testb $0, (%r10)\n"
    "   cmp %r11, %r10\n"
    "   jne 1b\n"
    "   pop %r11\n"
    "   pop %r10\n"
    "   ret\n");
