package main

// This file does what timerslack_linux.go does, which gives the reasons. With cgo, Go cannot make a system call on all
// threads. So the slack is set before Go's runtime starts any, and they inherit it.

/*
#include <sys/prctl.h>

__attribute__((constructor)) static void set_timer_slack(void) {
	const long system_slack_ns = 50000, slack_ns = 300000;
	if (prctl(PR_GET_TIMERSLACK, 0L, 0L, 0L, 0L) == system_slack_ns) {
		prctl(PR_SET_TIMERSLACK, slack_ns, 0L, 0L, 0L);
	}
}
*/
import "C"
