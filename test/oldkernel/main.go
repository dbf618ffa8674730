// Command oldkernel runs a program without the system calls that Linux 4.18 lacks, such as openat2 and
// quotactl_fd.
//
//	oldkernel PROGRAM [ARG...]
package main

import (
	"log"
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// firstNewCall is the lowest number that was given out after 4.18 on a 64-bit machine.
const firstNewCall = unix.SYS_PIDFD_SEND_SIGNAL

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: oldkernel PROGRAM [ARG...]")
	}
	program, err := exec.LookPath(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number.
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: firstNewCall, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	// The filter holds for this thread, and so for the program that it becomes.
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		log.Fatal(err)
	}
	filters := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&filters))); errno != 0 {
		log.Fatal(errno)
	}
	if _, _, errno := unix.Syscall(unix.SYS_QUOTACTL_FD, ^uintptr(0), 0, 0); errno != unix.ENOSYS {
		log.Fatal("the filter has no effect")
	}
	log.Fatal(unix.Exec(program, os.Args[1:], os.Environ()))
}
