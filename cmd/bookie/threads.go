package main

import "runtime"

// spareThreads is how many threads beyond its cores a server lets run Go code. A thread that gives way to a log
// (package priority) keeps its place meanwhile, and without spare places the log's goroutines could not run.
const spareThreads = 10

// allowSpareThreads raises GOMAXPROCS, unless a container's quota has lowered it. More threads would use up the quota
// in bursts, and the system would then stop the whole process until the next period.
func allowSpareThreads() {
	if cores := runtime.NumCPU(); runtime.GOMAXPROCS(0) == cores {
		runtime.GOMAXPROCS(cores + spareThreads)
	}
}
