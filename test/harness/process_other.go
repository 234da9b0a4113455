//go:build !linux

package harness

import "os/exec"

func dieWithParent(*exec.Cmd) {}

func peakResident(int) int64 { return 0 }
