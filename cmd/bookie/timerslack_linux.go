//go:build !cgo

package main

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// systemTimerSlack is Linux's default. Any other value is the operator's choice, and stays.
	systemTimerSlack = 50 * time.Microsecond
	// timerSlack is how late the system may end a thread's sleep. While goroutines run or wait for the disk, the monitor
	// thread of Go's runtime wakes every few dozen microseconds. This slack saves a sixth of a lone append's processor time.
	// More would save more, but a thread that looks for a goroutine to run can also oversleep by that much, and the monitor
	// takes longer to replace a thread that is blocked in a system call.
	timerSlack = 300 * time.Microsecond
)

// init sets the timer slack of all threads. New ones inherit it. A build with cgo has timerslack_cgo_linux.go instead.
func init() {
	if slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); time.Duration(slack) == systemTimerSlack {
		// If this fails, the server is only a little slower.
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
	}
}
