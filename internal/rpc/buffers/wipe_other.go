//go:build !race

package buffers

const wipeReturned = false
