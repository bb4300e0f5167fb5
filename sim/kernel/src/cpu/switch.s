// Entering and leaving driver code. The offsets in braces are those of `Context`.

.pushsection .tbss, "awT", @nobits
.balign 8
.globl mlx4_kernel_running
.hidden mlx4_kernel_running
mlx4_kernel_running: .zero 8    // The context that this thread is running, or null.
mlx4_kernel_resume: .zero 8     // Where to jump once every register holds the driver's value.
.popsection

.macro mlx4_kernel_symbol name
.globl \name
.hidden \name
\name:
.endm

.pushsection .text.mlx4_kernel, "ax", @progbits

// extern "sysv64" fn(context: *mut Context)
mlx4_kernel_symbol mlx4_kernel_enter
    push rbp
    push rbx
    push r12
    push r13
    push r14
    push r15
    mov [rdi + {host_rsp}], rsp
    mov qword ptr fs:[mlx4_kernel_running@TPOFF], rdi
    mov rax, [rdi + {rip}]
    mov qword ptr fs:[mlx4_kernel_resume@TPOFF], rax
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movups xmm\n, [rdi + {xmm} + 16 * \n]
.endr
    push qword ptr [rdi + {rflags}]
    popfq
    mov rax, [rdi]
    mov rcx, [rdi + 8]
    mov rdx, [rdi + 16]
    mov rbx, [rdi + 24]
    mov rsp, [rdi + 32]
    mov rbp, [rdi + 40]
    mov rsi, [rdi + 48]
.irp n, 8,9,10,11,12,13,14,15
    mov r\n, [rdi + 8 * \n]
.endr
    mov rdi, [rdi + 56]
    jmp qword ptr fs:[mlx4_kernel_resume@TPOFF]

// The return address of every call into the driver.
mlx4_kernel_symbol mlx4_kernel_return
    mov r11, qword ptr fs:[mlx4_kernel_running@TPOFF]
    mov [r11], rax
    mov qword ptr [r11 + {exit}], {exit_return}
    mov rdi, r11
    jmp mlx4_kernel_leave

// Every thunk comes here with its number in EAX. Saves the arguments and what a win64 callee keeps.
mlx4_kernel_call:
    mov r11, qword ptr fs:[mlx4_kernel_running@TPOFF]
    mov [r11 + {detail}], rax
    mov qword ptr [r11 + {exit}], {exit_call}
    pop qword ptr [r11 + {rip}]
    mov [r11 + 8], rcx
    mov [r11 + 16], rdx
    mov [r11 + 24], rbx
    mov [r11 + 32], rsp
    mov [r11 + 40], rbp
    mov [r11 + 48], rsi
    mov [r11 + 56], rdi
.irp n, 8,9,10,12,13,14,15
    mov [r11 + 8 * \n], r\n
.endr
.irp n, 6,7,8,9,10,11,12,13,14,15
    movups [r11 + {xmm} + 16 * \n], xmm\n
.endr
    mov rdi, r11

// extern "sysv64" fn(context: *mut Context) -> !: returns from `mlx4_kernel_enter`.
mlx4_kernel_symbol mlx4_kernel_leave
    mov rsp, [rdi + {host_rsp}]
    mov qword ptr fs:[mlx4_kernel_running@TPOFF], 0
    cld
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbx
    pop rbp
    ret
mlx4_kernel_symbol mlx4_kernel_switch_end

// Control Flow Guard's dispatcher: jumps to RAX if an image or the host offers that target.
mlx4_kernel_symbol mlx4_kernel_guard_dispatch
    mov r11, qword ptr fs:[mlx4_kernel_running@TPOFF]
    mov r11, [r11 + {guards}]
.rept {most_images}
    mov r10, rax
    sub r10, [r11 + {image_base}]
    cmp r10, [r11 + {image_size}]
    jb 3f
    add r11, {guard_size}
.endr
    jmp 1f
3:  add r10, [r11 + {call_targets}]
    cmp byte ptr [r10], 0
    je 2f
    jmp rax
1:  lea r11, [rip + mlx4_kernel_memmove]
    mov r10, rax
    sub r10, r11
    lea r11, [rip + mlx4_kernel_thunks + {thunk_size} * {thunks}]
    jb 2f
    cmp rax, r11
    jae 2f
    jmp rax
2:  mov r10, rax
    mov eax, {guard_failure}
    jmp mlx4_kernel_call

// The C library of ntoskrnl.exe. These run as driver code and leave the stack alone, so that a
// fault inside one unwinds to its caller.
mlx4_kernel_symbol mlx4_kernel_memmove
    mov rax, rcx
    mov r9, rcx
    sub r9, rdx
    cmp r9, r8
    jb 1f
    mov r10, rsi
    mov r11, rdi
    mov rdi, rcx
    mov rsi, rdx
    mov rcx, r8
    rep movsb
    mov rsi, r10
    mov rdi, r11
    ret
1:  mov r9b, [rdx + r8 - 1]
    mov [rcx + r8 - 1], r9b
    dec r8
    jnz 1b
    ret

mlx4_kernel_symbol mlx4_kernel_memset
    mov r10, rcx
    mov r11, rdi
    mov rdi, rcx
    mov eax, edx
    mov rcx, r8
    rep stosb
    mov rdi, r11
    mov rax, r10
    ret

mlx4_kernel_symbol mlx4_kernel_memcmp
    xor eax, eax
    xor r9d, r9d
1:  cmp r9, r8
    je 2f
    movzx eax, byte ptr [rcx + r9]
    movzx r10d, byte ptr [rdx + r9]
    inc r9
    sub eax, r10d
    jz 1b
2:  ret

mlx4_kernel_symbol mlx4_kernel_strlen
    mov rax, -1
1:  inc rax
    cmp byte ptr [rcx + rax], 0
    jne 1b
    ret

// Touches each page of a frame of RAX bytes, so that a large frame cannot step over the guard.
mlx4_kernel_symbol mlx4_kernel_chkstk
    lea r10, [rsp + 8]
    mov r11, r10
    sub r11, rax
1:  sub r10, 4096
    cmp r10, r11
    cmovb r10, r11
    test [r10], al
    cmp r10, r11
    ja 1b
    ret

.balign {thunk_size}
mlx4_kernel_symbol mlx4_kernel_thunks
.set mlx4_kernel_number, 0
.rept {thunks}
    .byte 0xb8                  // mov eax, number
    .long mlx4_kernel_number
    .byte 0xe9                  // jmp mlx4_kernel_call
    .long mlx4_kernel_call - . - 4
    .fill {thunk_size} - 10, 1, 0xcc
    .set mlx4_kernel_number, mlx4_kernel_number + 1
.endr

// extern "sysv64" fn(to, from, _, length) -> bytes left. After a fault the handler skips the copy.
mlx4_kernel_symbol mlx4_kernel_copy
    rep movsb
mlx4_kernel_symbol mlx4_kernel_copy_end
    mov rax, rcx
    ret

// Faults for ever, to measure what a trap costs.
mlx4_kernel_symbol mlx4_kernel_fault
    mov eax, dword ptr [0]

.popsection
