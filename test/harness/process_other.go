//go:build !linux

package harness

import (
	"os/exec"
	"time"
)

func dieWithParent(*exec.Cmd) {}

func peakResident(int) int64 { return 0 }

func cpuTime(int) time.Duration { return 0 }
