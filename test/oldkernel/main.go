// Command oldkernel runs a program without the system calls that Linux 4.18 lacks, such as openat2 and
// quotactl_fd. They fail with ENOSYS or, with -eperm, as under an old container runtime's seccomp profile.
//
//	oldkernel [-eperm] PROGRAM [ARG...]
package main

import (
	"flag"
	"log"
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// firstNewCall is the lowest number that a system call was assigned after 4.18 on a 64-bit machine.
const firstNewCall = unix.SYS_PIDFD_SEND_SIGNAL

func main() {
	eperm := flag.Bool("eperm", false, "fail the calls with EPERM instead of ENOSYS")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: oldkernel [-eperm] PROGRAM [ARG...]")
	}
	refusal := unix.ENOSYS
	if *eperm {
		refusal = unix.EPERM
	}
	program, err := exec.LookPath(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number.
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: firstNewCall, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(refusal)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	// The filter applies to this thread only, so the same thread must call exec.
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		log.Fatal(err)
	}
	filters := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER,
		uintptr(unsafe.Pointer(&filters)))
	if errno != 0 {
		log.Fatal(errno)
	}
	if _, _, errno := unix.Syscall(unix.SYS_QUOTACTL_FD, ^uintptr(0), 0, 0); errno != refusal {
		log.Fatal("the filter has no effect")
	}
	log.Fatal(unix.Exec(program, flag.Args(), os.Environ()))
}
