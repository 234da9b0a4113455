//go:build !linux

package priority

import "runtime"

// yieldCore lets only this process's other goroutines run first.
func yieldCore() { runtime.Gosched() }
