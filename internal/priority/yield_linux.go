package priority

import "syscall"

// yieldCore lets the system run other threads first. Unlike RawSyscall, Syscall lets Go's runtime go on without this thread.
func yieldCore() { _, _, _ = syscall.Syscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
