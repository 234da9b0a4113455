//go:build !linux

package buffers

func moveToHugePages([]byte) {}
